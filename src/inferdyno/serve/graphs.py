"""On a GPU: compiled layers, and small steps replayed as CUDA graphs."""

from array import array
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from inferdyno.serve.attention import SMALL_STEP_TOKENS
from inferdyno.serve.batch import ROWS, Batch, lay_out
from inferdyno.serve.runner import Outcome, Runner
from inferdyno.serve.scheduler import Work
from inferdyno.serve.sequence import Sequence

_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, SMALL_STEP_TOKENS)
# One for each shape of layer and each range of sizes. Past its limit, torch.compile gives up.
_MOST_COMPILATIONS = 256
# In a small step, the launches of a sum that is split cost more than the split saves.
_INDUCTOR = {"split_reductions": False}

# Given a pass of the model, it gives a function that repeats it on the same memory.
Capture = Callable[[Callable[[], Outcome]], Callable[[], Outcome]]


def compile_layers(runner: Runner, backend: str = "inductor") -> None:
    """Layer by layer: all of a shape share one compilation, where the whole would take minutes."""
    torch._dynamo.config.recompile_limit = _MOST_COMPILATIONS
    options: Any = _INDUCTOR if backend == "inductor" else None
    for layer in runner.model.decoder.layers:
        layer.forward = torch.compile(
            layer.forward, fullgraph=True, backend=backend, options=options
        )


def warm_up(runner: Runner) -> None:
    """Every path that a request can take, so that none waits for a compiler."""
    most = runner.options.max_batched_tokens
    longest = min(most, runner.cache.context)
    largest = min(most, longest * runner.options.max_sequences)
    lengths = (1, 8, 16, 2, 64, SMALL_STEP_TOKENS, largest, SMALL_STEP_TOKENS + 1)
    for length in (each for each in lengths if each <= most):
        # Each sequence gets a row of logits, and there is not the memory for thousands.
        runner.compute([_padding(1)] * min(length, SMALL_STEP_TOKENS))
        runner.compute([_padding(min(longest, length - n)) for n in range(0, length, longest)])


class Graphs:
    def __init__(self, runner: Runner, capture: Capture | None = None) -> None:
        options, self._short_length = runner.options, runner.short_length
        most = options.max_sequences * runner.short_length
        sizes = [size for size, before in zip(_SIZES, (0, *_SIZES), strict=False) if before < most]
        capture = capture or partial(_capture, torch.cuda.graph_pool_handle())
        self._graphs = {}
        # The largest first, so that the others fit in the memory that it leaves.
        for size in reversed(sizes):
            staged = torch.zeros((ROWS, size), dtype=torch.long, pin_memory=options.on_gpu)
            lay_out([], staged.numpy())
            batch = Batch(staged.to(options.device, copy=True), [], size, size)
            self._graphs[size] = staged, batch, capture(partial(runner.forward, batch, slice(None)))

    def replay(self, step: list[Work]) -> Outcome | None:
        """Only for a step in which every token is sampled: no more than answers and guesses."""
        tokens = sum(work.samples for work in step)
        size = min((size for size in self._graphs if size >= tokens), default=None)
        if size is None or any(work.samples < len(work.tokens) for work in step):
            return None
        staged, batch, replay = self._graphs[size]
        lay_out(step, staged.numpy())
        batch.array.copy_(staged, non_blocking=True)
        return replay()


def _capture(pool: Any, forward: Callable[[], Outcome]) -> Callable[[], Outcome]:
    forward()  # Nothing may be compiled or tuned during a capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        outcome = forward()

    def replay() -> Outcome:
        graph.replay()
        return outcome

    return replay


def _padding(length: int) -> Work:
    """In lane 0, where nothing is kept."""
    return Work(Sequence(array("i", [0] * length), 1), [0] * length, 1)
