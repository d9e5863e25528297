"""Whether a setup fits, how fast it would be and what it would cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import final

import msgspec
from msgspec.structs import replace

from inferdyno.catalog.accelerators import accelerators
from inferdyno.cost import Tariff, tariffs_for, usd_per_million_tokens
from inferdyno.planner.batching import Speed, missed_target, speed_of
from inferdyno.planner.constants import Fit
from inferdyno.planner.formats import BYTES, Format
from inferdyno.planner.setup import GIB, Setup, Traffic
from inferdyno.records import Instance
from inferdyno.spec import Cost, Slo

ON_ONE_MACHINE = (1, 2, 4, 8)
_SMALLER_WEIGHTS: tuple[Format, ...] = ("fp8", "w4a16")


@final
class Prediction(msgspec.Struct, frozen=True, kw_only=True):
    """Sizes are for each accelerator. Speeds are means, and None if it does not fit."""

    accelerator: str
    tensor_parallel: int
    weights: Format
    kv_cache: Format
    input_tokens: int
    output_tokens: int
    concurrency: int
    parameters: int
    fits: bool
    # What does not fit, or the target that it would miss.
    why_not: str | None = None
    would_fit: list[str] = []
    weights_gib: float
    kv_cache_gib: float
    kv_cache_a_request_gib: float
    requests_that_fit: int
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    e2e_ms: float | None = None
    output_tokens_per_s: float | None = None
    requests_per_s: float | None = None
    bottleneck: str | None = None
    # The cheapest instance that has such accelerators.
    tariff: Tariff | None = None
    usd_per_million_output_tokens: float | None = None
    # For each figure, where about four measurements in five would fall.
    ranges: dict[str, tuple[float, float]] = {}
    caveats: list[str] = []


@dataclass(frozen=True)
class Planner:
    fit: Fit
    prices: Mapping[str, Instance]
    slo: Slo
    # Of all its predictions alike.
    caveats: Sequence[str] = ()

    def predict(self, setup: Setup, traffic: Traffic) -> Prediction:
        tokens = traffic.input_tokens + traffic.output_tokens
        sized = Prediction(
            accelerator=setup.accelerator.name,
            tensor_parallel=setup.tensor_parallel,
            weights=setup.weights,
            kv_cache=setup.kv_cache,
            input_tokens=round(traffic.input_tokens),
            output_tokens=round(traffic.output_tokens),
            concurrency=traffic.concurrency,
            parameters=setup.model.parameters,
            fits=setup.requests_that_fit(tokens) > 0,
            weights_gib=setup.weight_bytes / GIB,
            kv_cache_gib=max(0, setup.cache_room_bytes) / GIB,
            kv_cache_a_request_gib=setup.cache_bytes(tokens) / GIB,
            requests_that_fit=setup.requests_that_fit(tokens),
        )
        if not sized.fits:
            return replace(
                sized, why_not=shortfall(setup, tokens), would_fit=remedies(setup, tokens)
            )
        speed = speed_of(setup, traffic, self.fit.constants)
        tariffs = tariffs_for(setup.accelerator.name, setup.tensor_parallel, self.prices)
        tariff, requests_per_s = next(iter(tariffs), None), traffic.concurrency / speed.e2e_s
        tokens_per_s = requests_per_s * traffic.output_tokens
        timed = replace(
            sized,
            why_not=missed_target(speed, traffic, self.slo),
            ttft_ms=speed.ttft_s * 1e3,
            tpot_ms=speed.tpot_s and speed.tpot_s * 1e3,
            e2e_ms=speed.e2e_s * 1e3,
            output_tokens_per_s=tokens_per_s,
            requests_per_s=requests_per_s,
            bottleneck=speed.bottleneck,
            tariff=tariff,
            usd_per_million_output_tokens=usd_per_million_tokens(tariff, tokens_per_s, Cost()),
            caveats=self._caveats(setup, tokens),
        )
        return replace(timed, ranges=self._ranges(setup, speed, timed))

    def at_capacity(self, setup: Setup, traffic: Traffic) -> Prediction:
        """At the highest concurrency that meets the targets, with no request left waiting."""
        room = setup.requests_that_fit(traffic.input_tokens + traffic.output_tokens)
        low, high = 1, min(room, setup.sequences)
        while low < high:
            tried = replace(traffic, concurrency=(low + high + 1) // 2)
            if missed_target(speed_of(setup, tried, self.fit.constants), tried, self.slo):
                high = tried.concurrency - 1
            else:
                low = tried.concurrency
        return self.predict(setup, replace(traffic, concurrency=low))

    def _ranges(self, setup: Setup, speed: Speed, of: Prediction) -> dict[str, tuple[float, float]]:
        doubt = self.fit.doubt["moe" if setup.model.routed else "dense"]
        ttft, tpot = doubt["ttft_s"], doubt["tpot_s"]
        whole = tpot + (ttft - tpot) * speed.ttft_s / speed.e2e_s
        factors = {"ttft_ms": ttft, "tpot_ms": tpot} | dict.fromkeys(
            ("e2e_ms", "output_tokens_per_s", "requests_per_s", "usd_per_million_output_tokens"),
            whole,
        )
        widening = 1 if setup.accelerator.name in self.fit.accelerators else 2
        return {
            name: (value / factor**widening, value * factor**widening)
            for name, factor in factors.items()
            if (value := getattr(of, name))
        }

    def _caveats(self, setup: Setup, tokens: float) -> list[str]:
        caveats, context = list(self.caveats), setup.model.context
        if setup.accelerator.name not in self.fit.accelerators:
            caveats.append(
                f"No measurement of {setup.accelerator.name} is behind this: the ranges are"
                " doubled, and may still be too narrow."
            )
        if setup.tensor_parallel > max(ON_ONE_MACHINE):
            caveats.append("All are taken to be in one machine. Across several, it is slower.")
        if context and tokens > context:
            caveats.append(f"The model's config allows only {context:,} tokens a request.")
        return caveats


def shortfall(setup: Setup, tokens: float) -> str:
    """Of a setup that has no room for one request of so many tokens."""
    chip, ranks = setup.accelerator, setup.tensor_parallel
    room = (setup.cache_room_bytes + setup.weight_bytes) / GIB
    needed = f"its {setup.weights} weights take {setup.weight_bytes / GIB:,.1f} GiB"
    if setup.cache_room_bytes > 0:
        needed += f" and a request of {tokens:,.0f} tokens {setup.cache_bytes(tokens) / GIB:,.2f}"
    each = f"each of {ranks} × " if ranks > 1 else "one "
    return f"{needed}, and {each}{chip.name} has {max(0, room):,.1f} GiB for weights and cache"


def remedies(setup: Setup, tokens: float) -> list[str]:
    """The least that would do: more of the same, fewer bits, or one larger accelerator."""
    chips = sorted(accelerators().values(), key=lambda each: each.usable_gib)
    smaller = [each for each in _SMALLER_WEIGHTS if BYTES[each] < BYTES[setup.weights]]
    ways = [
        [replace(setup, tensor_parallel=n) for n in ON_ONE_MACHINE],
        [replace(setup, weights=each) for each in smaller],
        [replace(setup, accelerator=c, tensor_parallel=n) for n in ON_ONE_MACHINE for c in chips],
    ]
    fitting = (
        next(
            (
                s
                for s in way
                if s.model.splits_among(s.tensor_parallel) and s.requests_that_fit(tokens)
            ),
            None,
        )
        for way in ways
    )
    named = (f"{s.tensor_parallel} × {s.accelerator.name} in {s.weights}" for s in fitting if s)
    return list(dict.fromkeys(named))
