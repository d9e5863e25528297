"""The loop that owns the model. Other threads speak to it through its inbox."""

import queue
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import torch

from inferdyno.serve.runner import Runner
from inferdyno.serve.scheduler import Scheduler
from inferdyno.serve.sequence import Finish, Sequence, Token


@dataclass(frozen=True)
class Progress:
    sequence: Sequence
    tokens: list[Token]
    finish: Finish | None


class Engine:
    def __init__(self, runner: Runner, scheduler: Scheduler) -> None:
        self.runner, self.scheduler = runner, scheduler
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def submit(self, sequence: Sequence) -> None:
        self._inbox.put(partial(self.scheduler.waiting.append, sequence))

    def abort(self, sequence: Sequence) -> None:
        self._inbox.put(partial(self.scheduler.remove, sequence))

    def forget_prefixes(self) -> None:
        for pool in self.scheduler.pools:
            self._inbox.put(pool.forget)

    def run(self, publish: Callable[[list[Progress]], object]) -> NoReturn:
        """A step's tokens go out during the next, since a GPU would stand idle while they did."""
        unsent: list[Progress] = []

        def send() -> None:
            if unsent:
                publish(unsent.copy())
                unsent.clear()

        while True:
            if not (self.scheduler.running or self.scheduler.waiting):
                send()
                self._inbox.get()()
            unsent += self.step(send)

    @torch.inference_mode()
    def step(self, meanwhile: Callable[[], None] = lambda: None) -> list[Progress]:
        while not self._inbox.empty():
            self._inbox.get()()
        if not (step := self.scheduler.plan()):
            return []
        return [
            Progress(work.sequence, kept, work.sequence.finish)
            for work, sampled in self.runner.run(step, meanwhile)
            if (kept := self.scheduler.advance(work, sampled))
        ]
