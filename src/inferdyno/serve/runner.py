"""Runs one step of the model."""

from collections.abc import Callable
from itertools import accumulate, islice

import numpy as np
import torch
from torch import Tensor

from inferdyno.serve.attention import Current
from inferdyno.serve.batch import LANES, POSITIONS, ROWS, TOKENS, Batch, lay_out
from inferdyno.serve.cache import Cache
from inferdyno.serve.loading import Model
from inferdyno.serve.options import Options
from inferdyno.serve.sampler import sample
from inferdyno.serve.scheduler import Work
from inferdyno.serve.sequence import Token

# Given a step, it gives the function from a layer's number and queries to its attention.
Backend = Callable[[Batch], Callable[[int, Tensor], Tensor]]
# A row of logits for each token that is sampled, and the likeliest token of each row.
Outcome = tuple[Tensor, Tensor]


class Runner:
    def __init__(self, model: Model, cache: Cache, backend: Backend, options: Options) -> None:
        self.model, self.cache, self.options = model, cache, options
        self.short_length = options.short_length
        # Gives None for a step that it has no graph for.
        self.replay: Callable[[list[Work]], Outcome | None] = lambda _: None
        self._backend = backend
        self._cap = getattr(model.config, "final_logit_softcapping", None)

    def run(
        self, step: list[Work], meanwhile: Callable[[], None]
    ) -> list[tuple[Work, list[Token]]]:
        """`meanwhile` is called once a graph is launched, or before any other kind of step."""
        self.cache.update_tables()
        step = sorted(step, key=lambda work: len(work.tokens))
        replayed = self.replay(step)
        meanwhile()
        tokens = iter(sample(step, *(replayed or self.compute(step)), self._cap))
        return [(work, list(islice(tokens, work.samples))) for work in step]

    def compute(self, step: list[Work]) -> Outcome:
        ends = list(accumulate(len(work.tokens) for work in step))
        array = np.empty((ROWS, ends[-1]), np.int64)
        spans, device = lay_out(step, array), self.options.device
        short = [span.length for span in spans if span.length <= self.short_length]
        batch = Batch(torch.from_numpy(array).to(device), spans, len(short), sum(short))
        rows = [
            r for work, end in zip(step, ends, strict=True) for r in range(end - work.samples, end)
        ]
        return self.forward(batch, torch.tensor(rows, dtype=torch.long, device=device))

    def forward(self, batch: Batch, rows: Tensor | slice) -> Outcome:
        cache, lanes, positions = self.cache, batch.array[LANES], batch.array[POSITIONS]
        Current.attend = self._backend(batch)
        outputs = self.model.decoder(
            input_ids=batch.array[TOKENS][None],
            position_ids=positions[None],
            use_cache=False,
            slots={window: cache.slots_of(window, lanes, positions) for window in cache.tables},
        )
        states = outputs.last_hidden_state[0, rows]
        if not len(states):
            return states, states.new_empty(0)
        logits = self.model.head(states)
        return logits, logits.argmax(1)
