"""Compiles the kernels of Gemma 4 12B for the cards that are named, with no GPU.

It prints what each takes of shared memory and registers, and fails if a card has less.
"""

import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from inferdyno.serve import kernels, paged
from inferdyno.serve.attention import LayerShape
from inferdyno.serve.batch import ROWS, Batch, Span
from inferdyno.serve.linear import FP8

CARDS = {
    "H100": (90, paged.Card(132, 232_448), [torch.bfloat16, FP8]),
    "A100": (80, paged.Card(108, 166_912), [torch.bfloat16]),
    "L40S": (89, paged.Card(142, 101_376), [torch.bfloat16, FP8]),
    "T4": (75, paged.Card(40, 65_536), [torch.float16]),
}
SHAPES = [LayerShape(16, 8, 256, 1024, 1.0, 0), LayerShape(16, 1, 512, None, 1.0, 0)]
TYPES = {
    torch.bfloat16: "*bf16", torch.float16: "*fp16", torch.float32: "*fp32", FP8: "*fp8e4nv",
    torch.int32: "*i32", torch.int64: "*i64", int: "i32", float: "fp32",
}  # fmt: skip


class Compiling:
    """Stands in for a kernel, and compiles it for the arguments that the engine gives it."""

    def __init__(self, kernel):
        self.kernel, self.card = kernel, None

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *arguments, num_warps=4, num_stages=3, **constants):
        capability, card, _ = CARDS[self.card]
        kinds = [TYPES[getattr(each, "dtype", type(each))] for each in arguments]
        signature = dict(zip(self.kernel.arg_names, kinds, strict=False))
        aligned = {
            (place,): [["tt.divisibility", 16]]
            for place, (name, kind) in enumerate(signature.items())
            if kind.startswith("*") and name != "spans"
        }
        signature |= dict.fromkeys(constants, "constexpr")
        compiled = triton.compile(
            ASTSource(self.kernel, signature, constants, aligned),
            GPUTarget("cuda", capability, 32),
            {"num_warps": num_warps, "num_stages": num_stages},
        )
        used = compiled.metadata.shared
        verdict = "fits" if used <= card.shared_bytes else "is too large"
        tiles = {k: v for k, v in constants.items() if k.startswith(("size", "tile"))}
        print(self.card, self.kernel.__name__, kinds[1], tiles, num_warps, used, verdict, end=" ")
        print(*registers_of(compiled))
        assert used <= card.shared_bytes
        return compiled


def registers_of(compiled):
    """A STACK above 0 is registers that spilled into memory."""
    with tempfile.NamedTemporaryFile() as binary:
        binary.write(compiled.asm["cubin"])
        binary.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", binary.name]
        return re.findall(r"(?:REG|STACK):\d+", subprocess.check_output(command, text=True))


if __name__ == "__main__":
    kernels.attend, kernels.merge = Compiling(kernels.attend), Compiling(kernels.merge)
    batch = Batch(torch.zeros((ROWS, 9)).long(), [Span(0, 1, 0, 0), Span(1, 8, 0, 0)], 1, 1)
    for name in sys.argv[1:] or CARDS:
        kernels.attend.card = kernels.merge.card = name
        _, card, types = CARDS[name]
        for shape in SHAPES:
            for stored in types:
                tables = {shape.window: torch.zeros((1, 1)).int()}
                entries = [torch.zeros(1).to(stored)]
                cache = SimpleNamespace(
                    shapes=[shape], tables=tables, entries=entries, context=2**16
                )
                queries = torch.zeros((9, shape.heads, shape.head_size), dtype=types[0])
                paged.PagedAttention(cache, batch, 1, card)(0, queries)
