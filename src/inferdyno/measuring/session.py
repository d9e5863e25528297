"""Measuring cells on one endpoint: probe, warm up, prime, measure, check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Protocol

from msgspec.structs import replace

from inferdyno.engines.dialect import Dialect
from inferdyno.measuring.crew import Crew, Pace
from inferdyno.measuring.messages import Endpoint, Job, Samples
from inferdyno.measuring.probe import Calibration, calibrate
from inferdyno.records import CellRecord, ClientRecord, Sample
from inferdyno.spec import Cell, Load, Shape
from inferdyno.store.files import AppendedFile, decode_samples
from inferdyno.workloads.prompts import PromptSet, output_cap

_DEFAULT_WARMUP_REQUESTS = 8
_DEFAULT_WARMUP_TOKENS = 16
# transformers does not cache the prompt of a request that ends at its first token.
_PRIMING_TOKENS = 4
_OPEN_LOOP_WAVE = 8
_GUESSED_TOKEN_S = 0.01


class Watcher(Protocol):
    def doing(self, activity: str) -> None: ...
    def measuring(self) -> None: ...
    def finished_requests(self, count: int, failed: int) -> None: ...


@dataclass
class Session:
    crew: Crew
    endpoint: Endpoint
    dialects: Sequence[Dialect]
    watcher: Watcher
    # Called ten times a second while requests run. It may raise to end them.
    on_tick: Callable[[], None]
    _calibrations: dict[Shape, Calibration] = field(default_factory=dict)

    def measure(
        self, record: CellRecord, samples: AppendedFile, unmeasured: AppendedFile
    ) -> ClientRecord:
        cell = record.cell
        calibration = self._calibrate(cell.shape, unmeasured)
        record.framing_tokens = calibration.framing_tokens
        prompts = PromptSet(shape=cell.shape, words=calibration.words, seed=cell.seed)
        job = Job(
            endpoint=calibration.endpoint,
            prompts=prompts,
            load=cell.load,
            idle_timeout_s=self.crew.client.idle_timeout,
            input_tokens=calibration.input_tokens,
        )
        pace = self._warm_up(job, cell, unmeasured)
        if cell.cache == "warm":
            job = self._prime(job, unmeasured)
        workers = self.crew.workers_for(cell.load, pace, self.endpoint.route.host)

        def store(batch: Samples) -> None:
            samples.append(batch.lines)
            self.watcher.finished_requests(batch.count, batch.failed)

        self.watcher.measuring()
        return self.crew.run(replace(job, workers=workers), store, self.on_tick)

    def _calibrate(self, shape: Shape, unmeasured: AppendedFile) -> Calibration:
        if shape not in self._calibrations:
            self.watcher.doing("probing")
            send = partial(self._probe, unmeasured)
            self._calibrations[shape] = calibrate(send, self.endpoint, self.dialects, shape)
        return self._calibrations[shape]

    def _probe(self, unmeasured: AppendedFile, endpoint: Endpoint, prompts: PromptSet) -> Sample:
        job = Job(
            endpoint=endpoint,
            prompts=prompts,
            load=Load(concurrency=1, requests=1),
            idle_timeout_s=self.crew.client.idle_timeout,
        )
        return self._run_unmeasured(job, unmeasured)[0]

    def _warm_up(self, job: Job, cell: Cell, unmeasured: AppendedFile) -> Pace:
        """By default one short wave, which is enough to wake lazy kernels and allocators."""
        load, tokens = cell.load, output_cap(cell.shape)
        count = min(_wave(load), _DEFAULT_WARMUP_REQUESTS) if load.warmup is None else load.warmup
        warmed: list[Sample] = []
        if count:
            self.watcher.doing("warming up")
            # Other words and another nonce, so that nothing measured has been seen before.
            prompts = PromptSet(
                shape=cell.shape,
                words=job.prompts.words,
                seed=-1 - cell.seed,
                output_limit=_DEFAULT_WARMUP_TOKENS if load.warmup is None else None,
            )
            wave = Load(concurrency=min(count, _wave(load)), requests=count)
            warmed = self._run_unmeasured(replace(job, prompts=prompts, load=wave), unmeasured)
        gaps_us = [gap for sample in warmed for gap in sample.gaps_us]
        waits_us = [s.first_token_us - s.sent_us for s in warmed if s.first_token_us is not None]
        token_s = fmean(gaps_us) / 1e6 if gaps_us else _GUESSED_TOKEN_S
        return Pace(tokens, fmean(waits_us or [0]) / 1e6 + tokens * token_s)

    def _prime(self, job: Job, unmeasured: AppendedFile) -> Job:
        """One prompt for each slot, each sent once by itself."""
        self.watcher.doing("priming the cache")
        count = min(_wave(job.load), job.load.requests or _wave(job.load))
        prompts = replace(job.prompts, cycle=count)
        priming = replace(prompts, output_limit=_PRIMING_TOKENS)
        one_by_one = Load(concurrency=1, requests=count)
        self._run_unmeasured(replace(job, prompts=priming, load=one_by_one), unmeasured)
        return replace(job, prompts=prompts)

    def _run_unmeasured(self, job: Job, unmeasured: AppendedFile) -> list[Sample]:
        samples: list[Sample] = []

        def store(batch: Samples) -> None:
            unmeasured.append(batch.lines)
            if len(samples) < 1000:
                samples.extend(decode_samples(batch.lines))

        self.crew.run(job, store, self.on_tick)
        return samples


def _wave(load: Load) -> int:
    return load.concurrency or min(_OPEN_LOOP_WAVE, load.max_concurrency or _OPEN_LOOP_WAVE)
