"""Which choices are worth a launch, and which the planner would try first."""

import random
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, product

from inferdyno.errors import InputError
from inferdyno.planner.batching import missed_target, speed_of
from inferdyno.planner.constants import shipped
from inferdyno.planner.setup import Traffic
from inferdyno.spec import Deployment
from inferdyno.study.cells import cells_of
from inferdyno.study.foresight import expected_setup, why_too_large
from inferdyno.study.reading import load_study
from inferdyno.tuning.space import Choice, Space
from inferdyno.tuning.trials import Bench
from inferdyno.workloads.lengths import usual_length
from inferdyno.workloads.series import usual_output_tokens

_MOST_PREDICTED = 500
_FIRST_TRIALS = 2
_WITHOUT_A_LEVEL = (1, 4, 16, 64, 256)


@dataclass
class Candidates:
    space: Space
    bench: Bench
    # Each with the reason.
    discarded: dict[Choice, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._config = self.bench.shared.configs.of(self.space.start)
        self._cells = cells_of(self.bench.alone("trial", self.space.start))

    def start_came_up(self) -> None:
        """If the planner said that it could not, it is wrong about this model, and has no say."""
        setup = expected_setup(self.space.start, self._config)
        if setup and why_too_large(setup, self.space.start, self._cells):
            self._config = None
            self.discarded.clear()

    def is_open(self, choice: Choice) -> bool:
        if choice not in self.discarded and (cause := self._fault(self.space.deployment(choice))):
            self.discarded[choice] = cause
        return choice not in self.discarded

    @cached_property
    def promising(self) -> list[Choice]:
        """None where the planner does not know the model or the hardware."""
        if not expected_setup(self.space.start, self._config):
            return []
        choices = list(product(*map(range, self.space.sizes)))
        some = random.Random(0).sample(choices, min(len(choices), _MOST_PREDICTED))
        # One choice for each figure: those that it cannot tell apart would teach little.
        by_score = {round(self._predicted(self.space.deployment(c)), 1): c for c in some}
        best = (by_score[score] for score in sorted(by_score, reverse=True) if score)
        return list(islice(filter(self.is_open, best), _FIRST_TRIALS))

    def _fault(self, deployment: Deployment) -> str | None:
        study = self.bench.alone("trial", deployment)
        setup = expected_setup(deployment, self._config)
        if setup and not setup.model.splits_among(setup.tensor_parallel):
            return f"the model's heads do not divide among {setup.tensor_parallel}"
        try:
            load_study(study)
        except InputError as error:
            return str(error).partition("\n")[0].removeprefix("deployments.trial.")
        return why_too_large(setup, deployment, self._cells) if setup else None

    def _predicted(self, deployment: Deployment) -> float:
        setup, shape = expected_setup(deployment, self._config), self._cells[0].shape
        prompt, answer = usual_length(shape.input_tokens or 1024), usual_output_tokens(shape)
        if not setup or not setup.requests_that_fit(prompt + answer):
            return 0
        levels = {c.load.concurrency for c in self._cells if c.load.concurrency} or _WITHOUT_A_LEVEL
        rates = [0.0]
        for traffic in (Traffic(prompt, answer, users) for users in levels):
            speed = speed_of(setup, traffic, shipped().constants)
            if not missed_target(speed, traffic, self.bench.study.slo):
                rates.append(traffic.concurrency * answer / speed.e2e_s)
        return max(rates) / self.bench.outlay(deployment)
