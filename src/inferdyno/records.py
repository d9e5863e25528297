"""What was observed. These types are the stored format: see docs/run-format.md."""

from typing import Any, Literal, final

import msgspec

from inferdyno.spec import Cell, Cost, Deployment, Slo, Task
from inferdyno.stats import Percentiles

FORMAT = 1

Command = Literal["run", "bench", "eval", "import"]
Outcome = Literal["marked", "truncated", "unparsed", "failed"]


class ToolCall(msgspec.Struct, gc=False):
    name: str
    arguments: str


class Transcript(msgspec.Struct, omit_defaults=True, gc=False):
    """What a server said."""

    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = []
    # One entry a token in each, where log-probabilities were asked for and given.
    tokens: list[str] = []
    logprobs: list[float] = []
    # The likeliest tokens, as JSON objects. Few are ever looked at, so they stay unparsed.
    alternatives: list[msgspec.Raw] = []


class Sample(msgspec.Struct, omit_defaults=True, gc=False):
    """One request. Each `_us` moment is in microseconds from the start of its cell."""

    index: int
    prompt_hash: str
    sent_us: int
    # When the client was done with it, whatever the outcome.
    ended_us: int
    turn: int = 0
    # Of a mix.
    part: int = 0
    due_us: int | None = None
    first_token_us: int | None = None
    # Stored only where reasoning came first and an answer followed.
    first_answer_us: int | None = None
    last_token_us: int | None = None
    finished_us: int | None = None
    # Between the arrivals that carried tokens.
    gaps_us: list[int] = []
    # Read several tokens at a time between its first and its last, so it has no gaps.
    skimmed: bool = False
    # Events that carried tokens: in all, and in the first arrival.
    chunks: int = 0
    first_chunks: int = 1
    # Tokens in the first arrival, where the server sent a running count.
    first_tokens: int | None = None
    # The client's own count of the prompt, and how much of it the workload meant to share.
    expected_tokens: int = 0
    shared_tokens: int = 0
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int = 0
    # Reasoning tokens that the server counted and never streamed.
    hidden_tokens: int = 0
    answered: bool = True
    finish_reason: str | None = None
    # It was meant to stop by itself, and reached its limit.
    truncated: bool = False
    error: str | None = None
    message: str | None = None
    warnings: tuple[str, ...] = ()
    # How long the connection took to open, on its first request.
    connect_us: int | None = None
    resent: bool = False
    worker: int = 0
    # At most this much of the TTFT is the client's own slowness to read.
    read_lag_us: int = 0
    # Only of a quality task's requests.
    said: Transcript | None = None


class Label(msgspec.Struct, omit_defaults=True, gc=False):
    """What an item's answer is marked against."""

    # The `prompt_hash` of its answers.
    key: str
    place: str
    expected: Any = None
    schema: Any = None


class Score(msgspec.Struct, omit_defaults=True, gc=False):
    key: str
    outcome: Outcome
    score: float = 0.0
    # Of agreement, where both answers have log-probabilities.
    by_logprobs: float | None = None
    # What was taken for the answer, or why nothing was.
    read: str | None = None
    error: str | None = None
    # Further figures, each as a count and what it is out of.
    shares: dict[str, tuple[float, float]] = {}


Moment = Literal["before", "during", "after"]


class ServerReading(msgspec.Struct, omit_defaults=True, kw_only=True, tag="server"):
    """A server's Prometheus page, under neutral names. Counters run from its own start."""

    at_us: int = 0
    moment: Moment = "during"
    # Tells one replica from another behind the same address.
    process_started: float | None = None
    running: float | None = None
    waiting: float | None = None
    kv_used: float | None = None
    # Where there are no counters of drafts: the share accepted of late.
    acceptance: float | None = None
    requests: float | None = None
    input_tokens: float | None = None
    # Prompt tokens that were not in the cache.
    computed_tokens: float | None = None
    cached_tokens: float | None = None
    output_tokens: float | None = None
    preemptions: float | None = None
    drafted_tokens: float | None = None
    accepted_tokens: float | None = None


class GpuReading(msgspec.Struct, omit_defaults=True, kw_only=True, tag="gpu"):
    at_us: int = 0
    moment: Moment = "during"
    index: int
    utilization: float | None = None
    memory_mib: float | None = None
    power_w: float | None = None
    energy_j: float | None = None
    clock_mhz: float | None = None
    temperature_c: float | None = None
    throttled: tuple[str, ...] | None = None
    # Compute processes that are not the engine's. None where that cannot be told.
    other_processes: int | None = None
    other_memory_mib: float | None = None


Reading = ServerReading | GpuReading


class Record(msgspec.Struct, kw_only=True):
    pass


class ClientRecord(Record, kw_only=True):
    """The load generator's account of itself during one cell."""

    clock: Literal["kernel", "monotonic"]
    # The busiest worker's share of one core.
    cpu_share: float
    cpu_s: float
    # 99% of reads came within this long of the loop's previous look at its sockets.
    loop_lag_p99_us: int
    workers: int = 1
    hosts: int = 1
    # How far the workers' clocks may disagree. No latency spans two workers.
    clock_doubt_us: int = 0
    clock_steps: int = 0
    # Requests that had to be built when they were due, and not ahead.
    built_late: int = 0
    stopped_early: bool = False


class Check(Record, kw_only=True):
    name: str
    verdict: Literal["pass", "warn", "fail", "unproved"]
    reason: str
    remedy: str | None = None


class StoredFile(Record, kw_only=True):
    path: str
    # Both are null while the file is being written.
    sha256: str | None = None
    lines: int | None = None


class CellRecord(Record, kw_only=True):
    cell: Cell
    # Equal fingerprints mean the same measurement, which a resumed study does not repeat.
    fingerprint: str
    # Of the client's settings. When they change, a cell that failed a check is tried again.
    setup: str = ""
    launch: int
    started: str
    samples: StoredFile
    # Warm-up and priming requests.
    unmeasured: StoredFile
    # Of the server's metrics and its GPUs, where there were any.
    readings: StoredFile | None = None
    # Derived from the samples, which are read in its place whenever it does not fit.
    summary: StoredFile | None = None
    # The cell that was measured in this one's place, whose files these are.
    shared_with: str | None = None
    # Prompt tokens that are chat template and nonce, by the server's count.
    framing_tokens: int | None = None
    # False if the engine refused, and None if it was not asked.
    cache_reset: bool | None = None
    failed_priming: int = 0
    # None where the server has no page that tells.
    healthy_before: bool | None = None
    healthy_after: bool | None = None
    # Deployments that were up on the same machine meanwhile.
    beside: list[str] = []
    finished: bool = False
    successes: int = 0
    client: ClientRecord | None = None
    checks: list[Check] = []

    @property
    def files(self) -> list[StoredFile]:
        return [self.samples, self.unmeasured, *filter(None, [self.readings, self.summary])]


class AnswersRecord(Record, kw_only=True):
    file: StoredFile
    # 1 where the baseline was asked a second time.
    repeat: int
    # Of the deployment. Answers are used again only while it stays the same.
    identity: str
    launch: int


class TaskRecord(Record, kw_only=True):
    task: Task
    labels: StoredFile
    # How many items its file holds. None if they are generated.
    available: int | None


class QualityRecord(Record, kw_only=True):
    baseline: str
    tasks: dict[str, TaskRecord]


class SkippedCell(Record, kw_only=True):
    """A test that the engine cannot run fairly."""

    cell: Cell
    reason: str


class Host(Record, kw_only=True):
    system: str
    cpu: str
    cores: int
    memory_gib: float


class Gpu(Record, kw_only=True):
    index: int
    name: str
    uuid: str | None = None
    memory_mib: float | None = None
    power_limit_w: float | None = None
    driver: str | None = None


class Weights(Record, kw_only=True):
    """A model or drafter that was loaded."""

    name: str
    revision: str | None = None
    sha256: str | None = None


class Placement(Record, kw_only=True):
    """Where an engine ran in a container."""

    kind: str
    image: str
    image_digest: str | None = None
    context: str | None = None
    namespace: str | None = None
    node: str | None = None
    instance_type: str | None = None
    zone: str | None = None
    # Where the load came from.
    client: str


@final
class LaunchRecord(Record, kw_only=True):
    """One start of an engine, or one connection to a URL, as observed."""

    started: str
    host: Host
    inferdyno: str
    placement: Placement | None = None
    gpus: list[Gpu] = []
    # As launched, or as recognised.
    engine: str | None = None
    engine_version: str | None = None
    weights: list[Weights] = []
    command: list[str] | None = None
    # The variables that were set for it, and the inherited ones that it reads.
    env: dict[str, str] = {}
    # What it was given to read, by file name.
    config: dict[str, str] = {}
    # What the engine itself reported, under the names of the neutral settings.
    effective: dict[str, bool | int | float | str] = {}
    kernels: list[str] = []
    compile_s: float | None = None
    startup_s: float | None = None
    confined: bool = False
    # Where it listened beyond loopback. None if that could not be seen.
    open_ports: list[str] | None = None
    # It ended on being asked, and nothing had to be killed.
    stopped_cleanly: bool | None = None
    log: StoredFile | None = None
    url: str | None = None
    proxy: str | None = None
    served_model: str | None = None


class Instance(Record, kw_only=True):
    """A machine for rent."""

    name: str
    usd_per_hour: float
    accelerator: str | None = None
    accelerators: int | None = None
    # The month in which the price held.
    date: str | None = None
    terms: str | None = None
    source: str | None = None


class ImportedCell(Record, kw_only=True, omit_defaults=True):
    """Another tool's figures, under this one's definitions. None where it did not give one."""

    cell: Cell
    # The file that they were read from, and the line.
    place: str
    run_id: str | None = None
    ok: int | None = None
    failed: int | None = None
    errors: dict[str, int] = {}
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_per_s: float | None = None
    requests_per_s: float | None = None
    input_tokens_per_s: float | None = None
    figures: dict[str, Percentiles] = {}
    checks: list[Check] = []


class Origin(Record, kw_only=True):
    """Where an imported deployment's figures come from."""

    tool: str
    # Whom to credit.
    source: str | None = None
    date: str | None = None
    engine: str | None = None
    # As its authors named them.
    parameters: dict[str, str] = {}


class DeploymentRecord(Record, kw_only=True):
    spec: Deployment
    # Planned and not yet measured. A search counts as one.
    cells_left: int
    # Its config.json, where it ran on accelerators and that could be had.
    model_config: dict[str, Any] | None = None
    launches: list[LaunchRecord] = []
    cells: list[CellRecord] = []
    skipped: list[SkippedCell] = []
    answers: list[AnswersRecord] = []
    # For each task that it has finished: a line an item, in the order of the labels.
    scores: dict[str, StoredFile] = {}
    origin: Origin | None = None
    imported: list[ImportedCell] = []
    error: str | None = None


class Manifest(Record, kw_only=True):
    format: int = FORMAT
    checksum: str = ""
    command: Command
    name: str
    created: str
    study_fingerprint: str
    slo: Slo
    baseline: str | None = None
    quality: QualityRecord | None = None
    cost: Cost = Cost()
    # The prices that its deployments name, and those of the user's own file.
    prices: list[Instance] = []
    deployments: dict[str, DeploymentRecord]
    # Files of cells that were cut short and then measured again.
    set_aside: list[StoredFile] = []
