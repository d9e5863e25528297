"""Number formats: how much room each takes, and at which rate it is multiplied."""

from typing import Any, Literal

from inferdyno.catalog.accelerators import Accelerator
from inferdyno.errors import InputError

Format = Literal["fp32", "bf16", "fp8", "int8", "w4a16", "fp4", "mxfp4"]
# With their scales. Four-bit formats have one of 16 bits to 32 weights, or of 8 to 16 or 32.
BYTES: dict[Format, float] = {
    "fp32": 4, "bf16": 2, "fp8": 1, "int8": 1, "w4a16": 4.5 / 8, "fp4": 4.5 / 8, "mxfp4": 4.25 / 8,
}  # fmt: skip
# The names that engines and studies have for them.
_ALSO_CALLED: dict[str, Format] = {
    "float32": "fp32", "bfloat16": "bf16", "float16": "bf16", "fp16": "bf16", "int4": "w4a16",
    "awq": "w4a16", "gptq": "w4a16", "nvfp4": "fp4", "w8a16": "int8",
    "half": "bf16", "q4_k_m": "w4a16", "q4_0": "w4a16", "q8_0": "int8",
}  # fmt: skip
_BY_BITS: dict[tuple[object, bool], Format] = {
    (4, False): "w4a16", (4, True): "fp4", (8, False): "int8", (8, True): "fp8",
}  # fmt: skip


def format_named(name: str | None) -> Format | None:
    tidy = (name or "").strip().lower()
    return next((each for each in BYTES if each == tidy), _ALSO_CALLED.get(tidy))


def stored_format(quantization: dict[str, Any]) -> Format:
    """From a checkpoint's `quantization_config`."""
    if not quantization:
        return "bf16"
    method = str(quantization.get("quant_algo") or quantization.get("quant_method")).lower()
    if method == "mxfp4":
        return "mxfp4"
    groups = list((quantization.get("config_groups") or {}).values())
    weights = groups[0].get("weights", {}) if groups else {}
    named = next(
        (n for n in (4, 8) if f"fp{n}" in method or quantization.get(f"load_in_{n}bit")), 0
    )
    bits = weights.get("num_bits") or quantization.get("bits") or quantization.get("w_bit") or named
    if found := _BY_BITS.get((bits, weights.get("type") == "float" or "fp" in method)):
        return found
    raise InputError(f"its quantization, '{method:.40}' with {bits or '?'} bits, is not understood")


def peak_flops(accelerator: Accelerator, weights: Format) -> float:
    """A format that the hardware cannot multiply is unpacked to 16 bits first."""
    fp8, fp4 = accelerator.dense_fp8_tflops, accelerator.dense_fp4_tflops
    native = {"fp8": fp8, "fp4": fp4, "mxfp4": fp4 and fp8}.get(weights)
    return 1e12 * (native or accelerator.dense_16bit_tflops / (2 if weights == "fp32" else 1))
