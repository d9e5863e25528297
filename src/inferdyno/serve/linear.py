"""A model's matrix products, joined where they share an input, and quantized if asked."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from inferdyno.serve.one_row import multiply_row

FP8 = torch.float8_e4m3fn
FP8_MAX = 448.0
# In the order in which every family calls them.
_SHARING_AN_INPUT = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
# The integer kernels need sizes that are a multiple of this. Other layers are left as they are.
_GROUP = 32
# Above this many rows, unpacking the weights once beats unpacking them within the product.
_FEW_ROWS = 16

Product = Callable[[Tensor], nn.Module]


class Plain(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = nn.Buffer(weight)

    def forward(self, rows: Tensor) -> Tensor:
        if _is_one_on_a_gpu(rows):
            return multiply_row(rows, self.weight, None)
        return functional.linear(rows, self.weight)


class Packed(nn.Module):
    """On a CPU, the usual product lays the weights out afresh for every few rows."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight, 8)

    def forward(self, rows: Tensor) -> Tensor:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(
            rows, self._packed, None, "none", [], ""
        )
        return product


class Halved(nn.Module):
    """Float32 arithmetic on weights that 16 bits hold. A step's time goes on reading them."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight, None)

    @staticmethod
    def can_hold(weight: Tensor) -> bool:
        """As it can those of a checkpoint in bfloat16, to within float32's own rounding."""
        if torch.backends.quantized.engine not in ("x86", "fbgemm"):
            return False
        error = (weight.half().float() - weight).abs().max()
        return bool(error <= weight.abs().max() * torch.finfo(torch.float32).eps)

    def forward(self, rows: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16.default(rows, self._packed)


class Fp8(nn.Module):
    """A scale for each token and each output. Applied afterwards, they allow the best kernel."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        values, scales = _to_fp8(weight)
        self.values, self.scales = nn.Buffer(values), nn.Buffer(scales.T.contiguous())
        self.one = nn.Buffer(scales.new_ones(()))

    def forward(self, rows: Tensor) -> Tensor:
        if _is_one_on_a_gpu(rows):
            return multiply_row(rows, self.values, self.scales)
        values, scales = _to_fp8(rows)
        # Unscaled sums would overflow float16.
        kind = torch.float32 if rows.dtype == torch.float32 else torch.bfloat16
        sums = torch._scaled_mm(
            values, self.values.T, self.one, self.one, out_dtype=kind, use_fast_accum=True
        )
        return (sums * scales * self.scales).to(rows.dtype)


class Int8(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        scales = (weight.abs().amax(1).float() / 127).clamp(min=1e-12).bfloat16()
        values = (weight.float() / scales[:, None]).round().clamp(-127, 127)
        self.values, self.scales = nn.Buffer(values.to(torch.int8)), nn.Buffer(scales)

    def forward(self, rows: Tensor) -> Tensor:
        if _is_one_on_a_gpu(rows):
            return multiply_row(rows, self.values, self.scales)
        if rows.is_cuda or rows.shape[0] > _FEW_ROWS:
            # A power of two keeps the sums within float16, and costs no precision.
            sums = functional.linear(rows / 128, self.values.to(rows.dtype))
            return sums * (self.scales * 128).to(rows.dtype)
        return torch._weight_int8pack_mm(rows.bfloat16(), self.values, self.scales).to(rows.dtype)


class Int4(nn.Module):
    """The kernel's own layout cannot be unpacked, so a second copy is kept for long prompts."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        groups = weight.float().unflatten(1, (-1, _GROUP))
        low, high = groups.aminmax(dim=2, keepdim=True)
        scales = ((high - low) / 15).clamp(min=1e-12).bfloat16()
        # The kernels take a weight to be (value - 8) * scale + middle.
        middles = (low + 8 * scales).bfloat16()
        values = ((groups - middles) / scales + 8).round().clamp(0, 15).flatten(1).to(torch.uint8)
        self.pairs = nn.Buffer(values[:, ::2] << 4 | values[:, 1::2])
        self.scales = nn.Buffer(torch.cat([scales, middles], 2).transpose(0, 1).contiguous())
        self.packed = nn.Buffer(
            torch._convert_weight_to_int4pack(self.pairs, 2)
            if weight.is_cuda
            else torch._convert_weight_to_int4pack_for_cpu(values.int(), 1)
        )

    def forward(self, rows: Tensor) -> Tensor:
        if rows.shape[0] > _FEW_ROWS:
            return functional.linear(rows, self.unpacked(rows.dtype))
        kernel = torch._weight_int4pack_mm if rows.is_cuda else torch._weight_int4pack_mm_for_cpu
        return kernel(rows.bfloat16(), self.packed, _GROUP, self.scales).to(rows.dtype)

    def unpacked(self, dtype: torch.dtype) -> Tensor:
        values = torch.stack([self.pairs >> 4, self.pairs & 15], 2).view(
            len(self.pairs), -1, _GROUP
        )
        scales, middles = self.scales.transpose(0, 1).to(dtype).split(1, 2)
        return ((values.to(dtype) - 8) * scales + middles).flatten(1)


_QUANTIZED: dict[str | None, Product] = {"fp8": Fp8, "int8": Int8, "int4": Int4}


class _Set:
    """Layers that take the same input, and what has been computed for those yet to be called."""

    def __init__(self, sizes: list[int]) -> None:
        self.sizes = sizes
        self.outputs: Any = None


class _Part(nn.Module):
    """Stands in for one layer of a set. The first computes for all, and the last lets go."""

    def __init__(self, product: nn.Module, layers: _Set, place: int, bias: Tensor | None) -> None:
        super().__init__()
        self.product, self.bias = None if place else product, bias
        self._set, self._place = layers, place

    def forward(self, rows: Tensor) -> Tensor:
        layers, place = self._set, self._place
        if place == 0:
            assert self.product is not None
            product = self.product.forward(rows[0])[None]
            is_alone = len(layers.sizes) == 1
            layers.outputs = [product] if is_alone else product.split_with_sizes(layers.sizes, 2)
        own: Tensor = layers.outputs[place]
        if place == len(layers.sizes) - 1:
            layers.outputs = None
        return own if self.bias is None else own + self.bias


def product_for(weight: Tensor, quantization: str | None) -> nn.Module:
    if quantization and not any(size % _GROUP for size in weight.shape):
        return _QUANTIZED[quantization](weight)
    if not (
        weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    ):
        return Plain(weight)
    return Halved(weight) if Halved.can_hold(weight) else Packed(weight)


def replace_products(layers: nn.Module, quantization: str | None) -> None:
    for parent in [each for each in layers.modules() if not isinstance(each, nn.Linear)]:
        names = [name for name, child in parent.named_children() if isinstance(child, nn.Linear)]
        sets = [[name for name in each if name in names] for each in _SHARING_AN_INPUT]
        sets += [[name] for name in names if not any(name in each for each in sets)]
        for members in filter(None, sets):
            _join(parent, members, quantization)


def _join(parent: nn.Module, names: list[str], quantization: str | None) -> None:
    layers: list[nn.Linear] = [getattr(parent, name) for name in names]
    product = product_for(torch.cat([layer.weight for layer in layers]), quantization)
    together = _Set([layer.out_features for layer in layers])
    for place, (name, layer) in enumerate(zip(names, layers, strict=True)):
        setattr(parent, name, _Part(product, together, place, layer.bias))


def _is_one_on_a_gpu(rows: Tensor) -> bool:
    return rows.is_cuda and rows.shape[0] == 1


def _to_fp8(rows: Tensor) -> tuple[Tensor, Tensor]:
    scales = (rows.abs().amax(1, keepdim=True).float() / FP8_MAX).clamp(min=1e-12)
    return (rows / scales).clamp(-FP8_MAX, FP8_MAX).to(FP8), scales
