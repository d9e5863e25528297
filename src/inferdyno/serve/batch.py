"""One step's tokens, laid end to end for the model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from inferdyno.serve.scheduler import Work

# The rows of a batch's array: three with an entry for each token, then four for each span.
TOKENS, POSITIONS, LANES, SPANS = range(4)
ROWS = SPANS + 4


class Span(NamedTuple):
    """One sequence's tokens."""

    start: int
    length: int
    lane: int
    position: int


@dataclass(frozen=True)
class Batch:
    array: Tensor
    # A CUDA graph is captured once for all batches of a size, so it may not read these.
    spans: list[Span]
    # The first spans are short: a token and its guesses. The others are chunks of prompts.
    short_spans: int
    short_tokens: int


def lay_out(step: list[Work], array: NDArray[np.int64]) -> list[Span]:
    """Fills `array`. Each column to spare becomes a sequence of one token, in lane 0."""
    spans, start = [], 0
    array[:] = 0
    for work in step:
        sequence, end = work.sequence, start + len(work.tokens)
        spans.append(Span(start, end - start, sequence.lane, sequence.computed))
        array[TOKENS, start:end] = work.tokens
        array[POSITIONS, start:end] = np.arange(sequence.computed, sequence.computed + end - start)
        array[LANES, start:end] = sequence.lane
        start = end
    padded = spans + [Span(column, 1, 0, 0) for column in range(start, array.shape[1])]
    array[SPANS:, : len(padded)] = np.array(padded).T
    return spans
