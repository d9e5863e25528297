"""Putting a list of prompts to an endpoint, for its answers."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from inferdyno.measuring.crew import Crew
from inferdyno.measuring.messages import Endpoint, Job, Questions, Samples
from inferdyno.quality.verdict import REFUSALS
from inferdyno.records import Sample
from inferdyno.spec import Load
from inferdyno.store.files import decode_samples
from inferdyno.workloads.draft import user_turn
from inferdyno.workloads.series import Prompt

_ALTERNATIVES = 5
_LOGPROB_FIELDS = {
    "chat": {"logprobs": True, "top_logprobs": _ALTERNATIVES},
    "completions": {"logprobs": _ALTERNATIVES},
}
_PROBE_TOKENS = 2
_PAUSES_S = (0, 0.5, 2)


@dataclass(frozen=True)
class Questioner:
    crew: Crew
    endpoint: Endpoint
    on_tick: Callable[[], None]

    def ask(
        self, prompts: list[Prompt], concurrency: int, store: Callable[[Samples], None]
    ) -> None:
        """It gives up, and leaves some unasked, when many fail in a row."""
        job = Job(
            endpoint=self.endpoint,
            prompts=Questions(prompts),
            load=Load(concurrency=min(concurrency, len(prompts)), requests=len(prompts)),
            idle_timeout_s=self.crew.client.idle_timeout,
        )
        self.crew.run(job, store, self.on_tick)

    def with_logprobs(self, prompts: list[Prompt]) -> list[Prompt]:
        """As they are, if the server refuses to give any."""
        asking = [replace(p, fields=p.fields | _LOGPROB_FIELDS[p.api]) for p in prompts]
        probe = replace(
            prompts[0],
            messages=user_turn("Count to ten."),
            fields=_LOGPROB_FIELDS[prompts[0].api],
            max_output_tokens=_PROBE_TOKENS,
        )
        answers: list[Sample] = []
        for pause_s in _PAUSES_S:
            time.sleep(pause_s)
            self.ask([probe], 1, lambda batch: answers.extend(decode_samples(batch.lines)))
            # Text alone is a harsher judge, and must not be chosen for a passing error.
            if answers[-1].error in (None, *REFUSALS):
                break
        return asking if answers[-1].said and answers[-1].said.tokens else prompts
