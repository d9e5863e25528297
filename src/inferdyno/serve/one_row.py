"""The matrix product of a step with one token, which takes as long as reading the weights."""

import torch
from torch import Tensor

from inferdyno.serve.card import overlapping

# Of one program's weights, which it holds in registers.
_TILE_BYTES = 2**14
_BYTES_A_WARP = 2**12


@torch.library.custom_op("inferdyno::multiply_row", mutates_args=())
def multiply_row(row: Tensor, weights: Tensor, scales: Tensor | None) -> Tensor:
    from triton import cdiv, next_power_of_2  # Triton comes only with CUDA builds.

    from inferdyno.serve import kernels

    (height, size), outputs = weights.shape, _outputs(row, weights, scales)
    width = next_power_of_2(size)
    tile_outputs = max(2, _TILE_BYTES // (width * weights.itemsize))
    kernels.multiply_row[(cdiv(height, tile_outputs),)](
        row.contiguous(), weights, scales, outputs, height, size, width, tile_outputs,
        num_warps=min(32, tile_outputs * width * weights.itemsize // _BYTES_A_WARP),
        **overlapping(row.device),
    )  # fmt: skip
    return outputs


def _outputs(row: Tensor, weights: Tensor, scales: Tensor | None) -> Tensor:
    return row.new_empty((1, len(weights)))


multiply_row.register_fake(_outputs)
