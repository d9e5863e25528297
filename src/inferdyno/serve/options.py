"""The neutral settings, with this machine's defaults filled in."""

from dataclasses import dataclass

import torch

from inferdyno.errors import InputError
from inferdyno.serve.linear import FP8
from inferdyno.spec import Settings

_FP8_CAPABILITY = (8, 9)
_BFLOAT16_CAPABILITY = (8, 0)


@dataclass(frozen=True)
class Options:
    settings: Settings
    device: torch.device
    dtype: torch.dtype
    cache_dtype: torch.dtype
    max_sequences: int
    max_batched_tokens: int
    guesses: int

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def short_length(self) -> int:
        """The most tokens that a sequence has in a step once its prompt is done."""
        return 1 + self.guesses


def resolve(settings: Settings) -> Options:
    has_gpu = torch.cuda.is_available()
    on_gpu = settings.device == "cuda" or (settings.device is None and has_gpu)
    if on_gpu and not has_gpu:
        raise InputError("--device: this PyTorch finds no CUDA GPU")
    capability = torch.cuda.get_device_capability() if on_gpu else _FP8_CAPABILITY
    if capability < _FP8_CAPABILITY and "fp8" in (settings.kv_cache, settings.quantization):
        raise InputError("FP8 needs a GPU of compute capability 8.9 or more, such as an L4 or H100")
    # Most CPUs only emulate the shorter types, many times more slowly.
    usual = (
        "float32" if not on_gpu else "float16" if capability < _BFLOAT16_CAPABILITY else "bfloat16"
    )
    if on_gpu and settings.quantization == "int4" and capability < _BFLOAT16_CAPABILITY:
        raise InputError("--quantization: int4 needs a GPU of compute capability 8.0 or more")
    dtype = getattr(torch, settings.dtype or usual)
    cache = settings.kv_cache
    return Options(
        settings=settings,
        device=torch.device("cuda" if on_gpu else "cpu"),
        dtype=dtype,
        cache_dtype=FP8 if cache == "fp8" else getattr(torch, cache) if cache else dtype,
        max_sequences=settings.max_sequences or (256 if on_gpu else 32),
        max_batched_tokens=settings.max_batched_tokens or (8192 if on_gpu else 512),
        guesses=settings.speculation.depth if settings.speculation else 0,
    )
