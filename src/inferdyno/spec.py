"""What a user asks for. The fields of these types are the keys of the study file."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

MAX_REQUESTS = 20_000_000
MAX_ITEMS = 100_000
MAX_TOKENS = 10_000_000
DEFAULT_INPUT_TOKENS = 128
DEFAULT_DRAFT_TOKENS = 4

Count = Annotated[int, Meta(ge=1, le=MAX_REQUESTS)]
Items = Annotated[int, Meta(ge=1, le=MAX_ITEMS)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Streams = Annotated[int, Meta(ge=1, le=1_000_000)]
Tokens = Annotated[int, Meta(ge=1, le=MAX_TOKENS)]
DraftTokens = Annotated[int, Meta(ge=1, le=1024)]
Accelerators = Annotated[int, Meta(ge=1, le=1024)]
Rate = Annotated[float, Meta(ge=1e-4, le=1e6)]
# Seconds. A study writes it with a unit: 30ms, 2s, 5m.
Duration = Annotated[float, Meta(gt=0, le=30 * 86_400, extra={"duration": True})]
Factor = Annotated[float, Meta(gt=0, le=1e6)]
# A study may write it as a percentage.
Share = Annotated[float, Meta(gt=0, lt=1, extra={"share": True})]

Api = Literal["chat", "completions"]
Cache = Literal["cold", "warm"]
Arrivals = Literal["poisson", "constant", "gamma"]
SloTarget = Literal[
    "ttft_mean", "ttft_p50", "ttft_p90", "ttft_p95", "ttft_p99",
    "tpot_mean", "tpot_p50", "tpot_p90", "tpot_p95", "tpot_p99",
    "e2e_mean", "e2e_p50", "e2e_p90", "e2e_p95", "e2e_p99",
]  # fmt: skip
Slo = dict[SloTarget, Duration]
# For each axis, the values of a key, or named changes to a deployment.
Matrix = dict[str, Any]


class Spec(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Pacing(Spec, frozen=True, kw_only=True):
    """What the levels of a sweep have in common."""

    duration: Duration | None = None
    # At least this many requests for each one in flight, whatever the concurrency comes to be.
    waves: Annotated[int, Meta(ge=1, le=1000)] | None = None
    arrivals: Arrivals = "poisson"
    # The shape of gamma arrivals: 1 is Poisson, lower is burstier, higher is more even.
    burstiness: Annotated[float, Meta(ge=0.01, le=1000)] = 1.0
    max_concurrency: Streams | None = None
    # The load rises evenly from nothing to its level over this time.
    ramp: Duration | None = None
    # In place of levels: look for the highest that meets the targets, up to `search_limit`.
    search: Literal["concurrency", "rate"] | None = None
    search_limit: Rate = 1024.0
    warmup: Annotated[int, Meta(ge=0, le=MAX_REQUESTS)] | None = None


class Load(Pacing, frozen=True, kw_only=True):
    """One level: a concurrency (closed loop) or a rate (open loop), for a count or a time."""

    concurrency: Streams | None = None
    rate: Rate | None = None
    # A trace's own timing, this many times faster. `rate` is then its mean.
    speed: Factor | None = None
    requests: Count | None = None

    @property
    def level(self) -> float:
        return self.speed or self.rate or self.concurrency or 0

    @property
    def label(self) -> str:
        if self.speed:
            level = f"{self.speed:g}x"
        elif self.rate:
            level = f"{self.rate:g}/s" + ("" if self.arrivals == "poisson" else f" {self.arrivals}")
        else:
            level = f"c={self.concurrency or '?'}"
        level += f" cap {self.max_concurrency}" if self.max_concurrency else ""
        return level + (" ramp" if self.ramp else "")

    def without_level(self) -> Load:
        """What stays the same along a sweep: not the level, nor how long it ran."""
        kind = "speed" if self.speed else "rate" if self.rate else "concurrency"
        lengths = ("requests", "duration", "waves", "warmup")
        cleared = dict.fromkeys(("concurrency", "rate", "speed", *lengths))
        return msgspec.structs.replace(self, **cleared | {kind: 1})


class Sweep(Pacing, frozen=True, kw_only=True):
    concurrency: tuple[Streams, ...] = ()
    rate: tuple[Rate, ...] = ()
    speed: tuple[Factor, ...] = ()
    # One count for all levels, or one for each.
    requests: tuple[Count, ...] = ()
    repeats: Annotated[int, Meta(ge=1, le=100)] = 1


class Spread(Spec, frozen=True, kw_only=True):
    """Lengths: even from `min` to `max`, or log-normal about `mean` and within those."""

    mean: Tokens | None = None
    stddev: Annotated[int, Meta(ge=0, le=MAX_TOKENS)] | None = None
    min: Tokens | None = None
    max: Tokens | None = None


Length = Tokens | Spread


class SharedPrefix(Spec, frozen=True, kw_only=True):
    share: Share
    groups: Count = 1


class Shape(Spec, frozen=True, kw_only=True):
    """What the requests of a workload look like."""

    api: Api = "chat"
    # A generator's name, a file or a folder. With neither this nor `trace`, random words.
    prompts: str | None = None
    trace: str | None = None
    trace_scale: Factor = 1.0
    distinct_prompts: Count | None = None
    input_tokens: Length | None = None
    output_tokens: Length | None = None
    max_output_tokens: Length | None = None
    shared_prefix: SharedPrefix | None = None
    turns: Annotated[int, Meta(ge=1, le=1000)] = 1
    turn_tokens: Length = 32
    think_time: Duration | None = None
    mix: tuple[Shape, ...] = ()
    # Of a part of a mix.
    weight: Factor = 1.0


class Workload(Shape, frozen=True, kw_only=True):
    # Prompt groups: each is measured apart, and their figures are then pooled.
    groups: dict[str, Shape] = {}
    cache: tuple[Cache, ...] = ("cold",)
    loads: tuple[Sweep, ...] = ()
    # False for a diagnostic, which the recommendation leaves out.
    ranked: bool = True


class Suite(Spec, frozen=True, kw_only=True):
    workloads: dict[str, Workload]


class Cell(Spec, frozen=True, kw_only=True):
    """One workload, or one of its prompt groups, at one load level."""

    workload: str
    group: str | None = None
    groups: int = 1
    shape: Shape
    # For each part of the shape that is a file of prompts, how many it holds.
    file_rows: tuple[int, ...] = ()
    files_digest: str | None = None
    cache: Cache
    load: Load
    seed: int = 0
    repeat: int = 0
    ranked: bool = True
    precision: float | None = None
    # Its TTFT need not be precise by itself, since one-token cells add to it.
    shares_ttft: bool = False

    @property
    def label(self) -> str:
        return " ".join(filter(None, (self.workload, self.group, self.cache, self.load.label)))

    @property
    def test(self) -> str:
        """What its prompt groups have in common."""
        return f"{self.workload} {self.cache} {self.load.label}"

    @property
    def ttft_key(self) -> object:
        """Equal for cells that time the same first token: alone, the rest cannot affect it."""
        if not self.precision or self.load.concurrency != 1:
            return None
        prompts = msgspec.structs.replace(self.shape, output_tokens=None, max_output_tokens=None)
        return prompts, self.cache


class Speculation(Spec, frozen=True, kw_only=True):
    """Guess `ngram` tokens a step from the text so far, or `tokens` a step with a drafter."""

    ngram: DraftTokens | None = None
    draft: str | None = None
    tokens: DraftTokens | None = None
    # What kind of drafter it is. An `mtp` head may be part of the model, and need no `draft`.
    method: Literal["model", "eagle3", "mtp"] | None = None

    @property
    def kind(self) -> str:
        return "ngram" if self.ngram else self.method or "model"

    @property
    def depth(self) -> int:
        return self.ngram or self.tokens or DEFAULT_DRAFT_TOKENS


class Settings(Spec, frozen=True, kw_only=True):
    """Engine-neutral settings. None leaves the engine's own default."""

    device: Literal["cpu", "cuda", "tpu"] | None = None
    dtype: Literal["float32", "float16", "bfloat16"] | None = None
    # Applied while loading. Weights that are stored quantized are a `model` of their own.
    quantization: Literal["fp8", "int8", "int4"] | None = None
    random_weights: bool | None = None
    kv_cache: Literal["float16", "bfloat16", "fp8", "int8", "int4"] | None = None
    prefix_caching: bool | None = None
    continuous_batching: bool | None = None
    speculation: Speculation | None = None
    tensor_parallel: Accelerators | None = None
    # Prompt plus output, for one request.
    context: Tokens | None = None
    # Cache room for all requests together.
    kv_cache_tokens: Annotated[int, Meta(ge=1, le=10**10)] | None = None
    # Of each accelerator's memory; on a CPU, of the machine's.
    memory_share: Share | None = None
    max_sequences: Streams | None = None
    max_batched_tokens: Tokens | None = None
    threads: Annotated[int, Meta(ge=1, le=4096)] | None = None
    # On a TPU: the step between the token counts that the model is compiled for.
    bucket_padding: Tokens | None = None

    @property
    def draft(self) -> str | None:
        return self.speculation.draft if self.speculation else None

    def given(self) -> dict[str, Any]:
        return {k: v for k, v in msgspec.structs.asdict(self).items() if v is not None}


class Hardware(Spec, frozen=True, kw_only=True):
    # A name in the price list, such as aws/p5.48xlarge.
    instance: str | None = None
    accelerators: Accelerators | None = None
    # Their kind, such as h100.
    accelerator: str | None = None
    # Which ones, by nvidia-smi's numbers.
    gpus: tuple[Annotated[int, Meta(ge=0, le=1023)], ...] = ()
    # The address of a DCGM exporter on the server's host.
    dcgm: str | None = None

    @property
    def count(self) -> int | None:
        return len(self.gpus) or self.accelerators


class Price(Spec, frozen=True, kw_only=True):
    usd_per_hour: Annotated[float, Meta(gt=0, le=1e6)]


class ApiPrice(Spec, frozen=True, kw_only=True):
    """Dollars a million tokens."""

    input: Annotated[float, Meta(ge=0, le=1e6)]
    output: Factor


class Cost(Spec, frozen=True, kw_only=True):
    # A CSV file that overrides and extends the built-in price list.
    prices: str | None = None
    # How much of its measured throughput a replica delivers, on average.
    utilization: Annotated[float, Meta(ge=1e-4, le=1, extra={"share": True})] = 1.0
    # As in 50/s, 2M requests/day or 9000 tokens/s.
    demand: str | None = None
    api_price: ApiPrice | None = None


class Patch(Spec, frozen=True, kw_only=True):
    """A site's own fields: for three pod templates, and for the Deployment or RayService."""

    pod: dict[str, Any] = {}
    head: dict[str, Any] = {}
    load: dict[str, Any] = {}
    resource: dict[str, Any] = {}


class Target(Spec, frozen=True, kw_only=True):
    """Where an engine is launched."""

    kind: Literal["local", "docker", "kubernetes", "rayservice"]
    image: str | None = None
    # The engine's executable in that image.
    program: str | None = None
    # For docker, a folder or a volume; for a cluster, a PersistentVolumeClaim.
    model_cache: str | None = None
    docker_args: tuple[str, ...] = ()

    context: str | None = None
    namespace: str = "default"
    platform: Literal["eks", "gke", "any"] | None = None
    node_pool: str | None = None
    capacity: Literal["on-demand", "spot", "reserved"] | None = None
    # For each variable, the Secret that holds it: NAME, or NAME/KEY.
    secrets: dict[str, str] = {}
    # The cluster removes everything this long after it last heard from inferdyno.
    deadline: Duration = 900.0
    load: Literal["cluster", "here"] = "cluster"
    client_image: str | None = None
    patch: Patch = Patch()


class Deployment(Spec, frozen=True, kw_only=True):
    """An engine to launch, or the `url` of a server that is already up."""

    extends: str | None = None
    matrix: Matrix = {}
    model: str | None = None
    tokenizer: str | None = None
    price: Price | None = None
    hardware: Hardware = Hardware()
    extra_body: dict[str, Any] = {}

    engine: str | None = None
    target: Target = Target(kind="local")
    revision: str | None = None
    environment: str | None = None
    program: str | None = None
    command: tuple[str, ...] = ()
    settings: Settings = Settings()
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    # To a network of its own. None: if the engine opens ports beyond loopback, and if allowed.
    confine: bool | None = None
    start_timeout: Duration = 1800.0

    url: str | None = None
    metrics_url: str | None = None
    api_key_env: str | None = None
    headers: dict[str, str] = {}
    ca_bundle: str | None = None

    @property
    def on_a_cluster(self) -> bool:
        return self.target.kind in ("kubernetes", "rayservice")

    @property
    def claimed_gpus(self) -> int | None:
        """None if the study does not say."""
        on_a_gpu = self.settings.device == "cuda" or self.hardware.accelerator
        return self.hardware.count or self.settings.tensor_parallel or (1 if on_a_gpu else None)


class Client(Spec, frozen=True, kw_only=True):
    """How the load generator itself runs."""

    # Long enough for a request at the back of a saturated server's queue.
    idle_timeout: Duration = 600.0
    workers: Annotated[int, Meta(ge=1, le=1024)] | None = None
    ray: str | None = None
    # Between readings of the server's metrics and GPUs. None: by what a reading costs.
    sample_every: Duration | None = None


class Budget(Spec, frozen=True, kw_only=True):
    time: Duration | None = None
    usd: Factor | None = None


class Task(Spec, frozen=True, kw_only=True):
    """Prompts whose answers are scored. None leaves a key to the task's file, or to its kind."""

    # A kind of task, or the YAML file of one.
    task: str
    name: str | None = None
    data: str | None = None
    limit: Items | None = None
    seed: Seed | None = None
    max_drop: Share | None = None
    api: Api | None = None
    # Of generated prompts.
    input_tokens: Tokens | None = None
    max_output_tokens: Tokens | None = None
    # Before and after each prompt.
    system: str | None = None
    instruction: str | None = None
    # A share of the right number.
    tolerance: Share | None = None
    pattern: str | None = None
    # Each is a JSON value, or the name of a file that holds it.
    schema: Any = None
    tools: Any = None
    # As in marks.py:score.
    function: str | None = None


class Quality(Spec, frozen=True, kw_only=True):
    tasks: tuple[Task, ...]
    baseline: str | None = None
    # In points of a score from 0 to 1.
    max_drop: Share = 0.02
    limit: Items | None = None
    concurrency: Annotated[int, Meta(ge=1, le=512)] = 16


class Tuning(Spec, frozen=True, kw_only=True):
    # Where the search starts. It may be left out where the study launches only one.
    deployment: str | None = None
    # For each setting, the values to try. None leaves it to the engine.
    space: dict[str, tuple[Any, ...]] = {}
    # Launches, the starting point's among them.
    trials: Annotated[int, Meta(ge=2, le=200)] = 16


class Study(Spec, frozen=True, kw_only=True):
    name: str = "study"
    model: str | None = None
    suite: str | None = None
    workloads: dict[str, Workload] = {}
    loads: tuple[Sweep, ...] = ()
    # Multiply every length, and every load level.
    scale: Factor = 1.0
    scale_load: Factor = 1.0
    precision: Share | None = None
    budget: Budget = Budget()
    # What throughput multipliers are relative to: a deployment, or `deployment@level`.
    baseline: str | None = None
    slo: Slo = {}
    quality: Quality | None = None
    tune: Tuning = Tuning()
    cost: Cost = Cost()
    # For every deployment that is launched.
    target: Target | None = None
    seed: Seed = 0
    client: Client = Client()
    # Measure deployments at the same time, where each can have GPUs of its own.
    side_by_side: bool = False
    matrix: Matrix = {}
    deployments: dict[str, Deployment] = {}
