"""What a user asks for. The fields of these types are the keys of the study file."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

MAX_REQUESTS = 20_000_000

Count = Annotated[int, Meta(ge=1, le=MAX_REQUESTS)]
Streams = Annotated[int, Meta(ge=1, le=1_000_000)]
Tokens = Annotated[int, Meta(ge=1, le=10_000_000)]
Rate = Annotated[float, Meta(ge=1e-4, le=1e6)]
# Seconds. A study writes it with a unit: 30ms, 2s, 5m.
Duration = Annotated[float, Meta(gt=0, le=30 * 86_400, extra={"duration": True})]

Api = Literal["chat", "completions"]
Cache = Literal["cold", "warm"]
Arrivals = Literal["poisson", "constant", "gamma"]
SloTarget = Literal[
    "ttft_mean", "ttft_p50", "ttft_p90", "ttft_p95", "ttft_p99",
    "tpot_mean", "tpot_p50", "tpot_p90", "tpot_p95", "tpot_p99",
    "e2e_mean", "e2e_p50", "e2e_p90", "e2e_p95", "e2e_p99",
]  # fmt: skip
Slo = dict[SloTarget, Duration]


class Spec(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Pacing(Spec, frozen=True, kw_only=True):
    """What the levels of a sweep have in common."""

    duration: Duration | None = None
    arrivals: Arrivals = "poisson"
    # The shape of gamma arrivals: 1 is Poisson, lower is burstier, higher is more even.
    burstiness: Annotated[float, Meta(ge=0.01, le=1000)] = 1.0
    max_concurrency: Streams | None = None
    # The load rises evenly from nothing to its level over this time.
    ramp: Duration | None = None
    warmup: Annotated[int, Meta(ge=0, le=MAX_REQUESTS)] | None = None


class Load(Pacing, frozen=True, kw_only=True):
    """One level: a concurrency (closed loop) or a rate (open loop), for a count or a time."""

    concurrency: Streams | None = None
    rate: Rate | None = None
    requests: Count | None = None

    @property
    def label(self) -> str:
        if self.rate is None:
            level = f"c={self.concurrency}"
        else:
            level = f"{self.rate:g}/s" + ("" if self.arrivals == "poisson" else f" {self.arrivals}")
        return level + (" ramp" if self.ramp else "")


class Sweep(Pacing, frozen=True, kw_only=True):
    concurrency: tuple[Streams, ...] = ()
    rate: tuple[Rate, ...] = ()
    # One count for all levels, or one for each.
    requests: tuple[Count, ...] = ()


class Shape(Spec, frozen=True, kw_only=True):
    """What the requests of a workload look like."""

    api: Api = "chat"
    input_tokens: Tokens = 128
    output_tokens: Tokens | None = None
    max_output_tokens: Tokens | None = None


class Workload(Shape, frozen=True, kw_only=True):
    cache: tuple[Cache, ...] = ("cold",)
    loads: tuple[Sweep, ...] = ()


class Cell(Spec, frozen=True, kw_only=True):
    """One workload at one load level."""

    workload: str
    shape: Shape
    cache: Cache
    load: Load
    seed: int = 0

    @property
    def label(self) -> str:
        return f"{self.workload} {self.cache} {self.load.label}"


class Speculation(Spec, frozen=True, kw_only=True):
    ngram: Annotated[int, Meta(ge=1, le=1024)]


class Settings(Spec, frozen=True, kw_only=True):
    """Engine-neutral settings. None leaves the engine's own default."""

    device: Literal["cpu", "cuda"] | None = None
    dtype: Literal["float32", "float16", "bfloat16"] | None = None
    kv_cache: Literal["float16", "bfloat16", "fp8", "int8", "int4"] | None = None
    prefix_caching: bool | None = None
    continuous_batching: bool | None = None
    speculation: Speculation | None = None
    # Prompt plus output, for one request.
    context: Tokens | None = None
    # Cache room for all requests together.
    kv_cache_tokens: Annotated[int, Meta(ge=1, le=10**10)] | None = None
    max_sequences: Streams | None = None
    max_batched_tokens: Tokens | None = None
    threads: Annotated[int, Meta(ge=1, le=4096)] | None = None

    def given(self) -> dict[str, Any]:
        return {k: v for k, v in msgspec.structs.asdict(self).items() if v is not None}


class Price(Spec, frozen=True, kw_only=True):
    usd_per_hour: Annotated[float, Meta(gt=0, le=1e6)]


class Deployment(Spec, frozen=True, kw_only=True):
    """An engine to launch, or the `url` of a server that is already up."""

    extends: str | None = None
    model: str | None = None
    tokenizer: str | None = None
    price: Price | None = None
    extra_body: dict[str, Any] = {}

    engine: str | None = None
    program: str | None = None
    settings: Settings = Settings()
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    start_timeout: Duration = 1800.0

    url: str | None = None
    api_key_env: str | None = None
    headers: dict[str, str] = {}
    ca_bundle: str | None = None


class Client(Spec, frozen=True, kw_only=True):
    """How the load generator itself runs."""

    # Long enough for a request at the back of a saturated server's queue.
    idle_timeout: Duration = 600.0
    workers: Annotated[int, Meta(ge=1, le=1024)] | None = None
    ray: str | None = None


class Study(Spec, frozen=True, kw_only=True):
    name: str = "study"
    model: str | None = None
    workloads: dict[str, Workload] = {}
    loads: tuple[Sweep, ...] = ()
    slo: Slo = {}
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    client: Client = Client()
    deployments: dict[str, Deployment]
