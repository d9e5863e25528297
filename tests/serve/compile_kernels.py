"""Compiles the kernels of Gemma 4 12B for the card that is named, with no GPU.

It prints what each takes of shared memory and registers, and fails if the card has less.
"""

import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from tiny import cache_of
from triton.backends.compiler import GPUTarget

from inferdyno.serve import one_row, paged
from inferdyno.serve.attention import LayerShape
from inferdyno.serve.batch import ROWS, Batch, Span
from inferdyno.serve.card import Card
from inferdyno.serve.linear import FP8

CARDS = {
    "H100": (90, Card(132, 232_448), [torch.bfloat16, FP8]),
    "A100": (80, Card(108, 166_912), [torch.bfloat16]),
    "L40S": (89, Card(142, 101_376), [torch.bfloat16, FP8]),
    "T4": (75, Card(40, 65_536), [torch.float16]),
}
SHAPES = [LayerShape(16, 8, 256, 1024, 1.0, 0), LayerShape(16, 1, 512, None, 1.0, 0)]


def compile_instead_of_launching(capability):
    """The list that it returns gathers what is compiled."""
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
    )
    triton.runtime.driver.set_active(driver)
    overlaps = dict.fromkeys(("overlaps", "launch_pdl"), capability >= 90)
    paged.overlapping = one_row.overlapping = lambda _: overlaps
    compiled, run = [], triton.JITFunction.run
    triton.JITFunction.run = lambda *arguments, **options: compiled.append(
        run(*arguments, **options | {"warmup": True})
    )
    return compiled


def registers_of(compiled):
    """A STACK above 0 is registers that spilled into memory."""
    with tempfile.NamedTemporaryFile() as binary:
        binary.write(compiled.asm["cubin"])
        binary.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", binary.name]
        return re.findall(r"(?:REG|STACK):\d+", subprocess.check_output(command, text=True))


if __name__ == "__main__":
    capability, card, types = CARDS[sys.argv[1]]
    kernels = compile_instead_of_launching(capability)
    spans = [Span(0, 1, 0, 0), Span(1, 8, 0, 0), Span(9, 256, 0, 0)]
    batch = Batch(torch.zeros((ROWS, 265)).long(), spans, 1, 1)
    for stored in types:
        for shape in SHAPES:
            entries = torch.empty((16, 2, shape.kv_heads, shape.head_size), dtype=stored)
            cache = cache_of(shape, entries, torch.zeros((1, 4096)).int())
            queries = torch.zeros((265, shape.heads, shape.head_size), dtype=types[0])
            paged.PagedAttention(cache, batch, 1, card)(0, queries)
        row, weights = (
            torch.empty((1, 15360), dtype=types[0]),
            torch.empty((2, 15360), dtype=stored),
        )
        one_row.multiply_row(row, weights, None)
    for kernel in {kernel.hash: kernel for kernel in kernels}.values():
        used = kernel.metadata.shared
        print(kernel.name, used, "fits" if used <= card.shared_bytes else "is too large", end=" ")
        print(*registers_of(kernel))
    sys.exit(any(kernel.metadata.shared > card.shared_bytes for kernel in kernels))
