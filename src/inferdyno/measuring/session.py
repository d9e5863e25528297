"""Measuring cells on one endpoint: probe, warm up, prime, measure."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from statistics import fmean
from typing import Protocol

from msgspec.structs import replace

from inferdyno.engines.dialect import Dialect
from inferdyno.evidence.sampler import Sampler
from inferdyno.evidence.witness import Witness
from inferdyno.measuring.crew import Crew, Pace
from inferdyno.measuring.messages import Endpoint, Job, Samples
from inferdyno.measuring.precision import Scatter, Stopper
from inferdyno.measuring.probe import Prober
from inferdyno.measuring.questions import Questioner
from inferdyno.records import CellRecord, ClientRecord, Sample
from inferdyno.spec import Api, Cell, Load, Shape, Slo, Spread
from inferdyno.store.files import AppendedFile, decode_samples
from inferdyno.workloads.series import Series, usual_output_tokens

_DEFAULT_WARMUP_REQUESTS = 8
_DEFAULT_WARMUP_TOKENS = 16
# transformers does not cache the prompt of a request that ends at its first token.
_PRIMING_TOKENS = 4
_VARIED_WARM_PROMPTS = 100
_OPEN_LOOP_WAVE = 8
_GUESSED_TOKEN_S = 0.01


class Watcher(Protocol):
    def doing(self, activity: str) -> None: ...
    def measuring(self, cell: Cell) -> None: ...
    def finished_requests(self, count: int, failed: int) -> None: ...


class Session:
    def __init__(
        self,
        crew: Crew,
        endpoint: Endpoint,
        dialects: Sequence[Dialect],
        witness: Witness,
        slo: Slo,
        watcher: Watcher,
        on_tick: Callable[[], None],
    ) -> None:
        """`on_tick` is called ten times a second while requests run. It may raise to end them."""
        self._crew, self._slo, self._watcher, self._on_tick = crew, slo, watcher, on_tick
        self._prober = Prober(endpoint, dialects)
        self._scatters: dict[object, Scatter] = defaultdict(Scatter)
        self._witness, self.takes_readings = witness, bool(witness.sources)

    def measure(
        self,
        record: CellRecord,
        samples: AppendedFile,
        unmeasured: AppendedFile,
        readings: AppendedFile | None,
    ) -> ClientRecord:
        cell = record.cell
        calibration = self._prober.calibrate(
            cell.shape, cell.seed, partial(self._probe, unmeasured)
        )
        record.framing_tokens = calibration.framing_tokens
        prompts = Series(
            shape=cell.shape, rulers=calibration.rulers, file_rows=cell.file_rows, seed=cell.seed
        )
        job = Job(
            endpoint=calibration.endpoint,
            prompts=prompts,
            load=cell.load,
            arrivals_seed=cell.seed + cell.repeat,
            idle_timeout_s=self._crew.client.idle_timeout,
        )
        # So that no cell finds the cache as full as the last one left it.
        record.cache_reset = self._witness.reset_cache()
        pace = self._warm_up(job, prompts, unmeasured)
        if cell.cache == "warm":
            job, record.failed_priming = self._prime(job, prompts, unmeasured)
        route = job.endpoint.route
        job = replace(job, workers=self._crew.workers_for(cell.load, pace, route.host))

        record.healthy_before = self._witness.is_healthy()
        if readings:
            every_s = self._crew.client.sample_every
            with Sampler(self._witness.sources, readings, every_s) as sampler:
                client = self._run_measured(job, cell, samples, sampler.start)
        else:
            client = self._run_measured(job, cell, samples, lambda _: None)
        record.healthy_after = self._witness.is_healthy()
        return client

    def questioner(self, api: Api, without: Collection[str]) -> Questioner:
        """It sends none of the fields `without`. A null one still takes a field away."""
        endpoint, _ = self._prober.find_dialect(Shape(api=api), 0, partial(self._probe, None))
        fields = {k: v for k, v in endpoint.extra_body.items() if v is None or k not in without}
        return Questioner(self._crew, replace(endpoint, extra_body=fields), self._on_tick)

    def _run_measured(
        self, job: Job, cell: Cell, samples: AppendedFile, on_start: Callable[[int], None]
    ) -> ClientRecord:
        # Groups whose lengths vary in other ways scatter in other ways.
        shape = cell.shape
        lengths = (
            shape.output_tokens,
            shape.max_output_tokens,
            isinstance(shape.input_tokens, Spread),
        )
        test = cell.workload, cell.cache, cell.load, cell.repeat, lengths
        stopper = Stopper(cell, self._slo, self._scatters[test]) if cell.precision else None

        def store(batch: Samples) -> None:
            samples.append(batch.lines)
            self._watcher.finished_requests(batch.count, batch.failed)
            if stopper and stopper.add(decode_samples(batch.lines)):
                self._crew.limit_requests(stopper.limit)

        self._watcher.measuring(cell)
        job = replace(job, limit=stopper and stopper.limit)
        client = self._crew.run(job, store, self._on_tick, on_start)
        if stopper:
            self._scatters[test] = stopper.scatter
        return client

    def _probe(
        self, unmeasured: AppendedFile | None, endpoint: Endpoint, prompts: Series
    ) -> Sample:
        self._watcher.doing("probing")
        job = Job(
            endpoint=endpoint,
            prompts=prompts,
            load=Load(concurrency=1, requests=1),
            idle_timeout_s=self._crew.client.idle_timeout,
        )
        return self._run_unmeasured(job, unmeasured)[0]

    def _warm_up(self, job: Job, series: Series, unmeasured: AppendedFile) -> Pace:
        """By default one short wave, which is enough to wake lazy kernels and allocators."""
        load, tokens = job.load, usual_output_tokens(series.shape)
        count = min(_wave(load), _DEFAULT_WARMUP_REQUESTS) if load.warmup is None else load.warmup
        warmed: list[Sample] = []
        if count:
            self._watcher.doing("warming up")
            limit = _DEFAULT_WARMUP_TOKENS if load.warmup is None else None
            prompts = replace(series.afresh(), output_limit=limit)
            wave = Load(concurrency=min(count, _wave(load)), requests=count)
            warmed = self._run_unmeasured(replace(job, prompts=prompts, load=wave), unmeasured)
        gaps_us = [gap for sample in warmed for gap in sample.gaps_us]
        waits_us = [s.first_token_us - s.sent_us for s in warmed if s.first_token_us is not None]
        token_s = fmean(gaps_us) / 1e6 if gaps_us else _GUESSED_TOKEN_S
        return Pace(tokens, fmean(waits_us or [0]) / 1e6 + tokens * token_s)

    def _prime(self, job: Job, series: Series, unmeasured: AppendedFile) -> tuple[Job, int]:
        """Each of the workload's prompts, or else one for each slot, is sent once by itself.

        It gives the job that repeats them, and how many of them failed.
        """
        self._watcher.doing("priming the cache")
        shape, wave = series.shape, _wave(job.load)
        # A few prompts cannot stand for a mix or a spread, and each level would get other ones.
        varied = shape.mix or shape.turns > 1 or isinstance(shape.input_tokens, Spread)
        own = _VARIED_WARM_PROMPTS if varied else sum(series.file_rows)
        most = job.load.requests or max(wave, _VARIED_WARM_PROMPTS)
        prompts = replace(series, cycle=min(shape.distinct_prompts or own or wave, most))
        priming = replace(prompts, output_limit=_PRIMING_TOKENS)
        one_by_one = Load(concurrency=1, requests=prompts.cycle)
        primed = self._run_unmeasured(replace(job, prompts=priming, load=one_by_one), unmeasured)
        return replace(job, prompts=prompts), sum(each.error is not None for each in primed)

    def _run_unmeasured(self, job: Job, unmeasured: AppendedFile | None) -> list[Sample]:
        samples: list[Sample] = []

        def store(batch: Samples) -> None:
            if unmeasured:
                unmeasured.append(batch.lines)
            if len(samples) < 1000:
                samples.extend(decode_samples(batch.lines))

        self._crew.run(job, store, self._on_tick)
        return samples


def _wave(load: Load) -> int:
    return load.concurrency or min(_OPEN_LOOP_WAVE, load.max_concurrency or _OPEN_LOOP_WAVE)
