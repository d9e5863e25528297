"""What was observed. These types are the stored format: see docs/run-format.md."""

from typing import Literal

import msgspec

from inferdyno.spec import Cell, Deployment, Slo

FORMAT = 1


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
    error: str | None = None
    message: str | None = None
    warnings: tuple[str, ...] = ()
    # How long the connection took to open, on its first request.
    connect_us: int | None = None
    resent: bool = False
    worker: int = 0
    # At most this much of the TTFT is the client's own slowness to read.
    read_lag_us: int = 0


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


class ServerCounts(Record, kw_only=True):
    """What the server's own counters gained during a cell."""

    input_tokens: int
    cached_tokens: int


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
    # The cell that was measured in this one's place, whose files these are.
    shared_with: str | None = None
    # Prompt tokens that are chat template and nonce, by the server's count.
    framing_tokens: int | None = None
    server_counts: ServerCounts | None = None
    finished: bool = False
    successes: int = 0
    client: ClientRecord | None = None
    checks: list[Check] = []


class Host(Record, kw_only=True):
    system: str
    cpu: str
    cores: int
    memory_gib: float


class LaunchRecord(Record, kw_only=True):
    """One start of an engine, or one connection to a URL, as observed."""

    started: str
    host: Host
    inferdyno: str
    command: list[str] | None = None
    engine_version: str | None = None
    startup_s: float | None = None
    log: StoredFile | None = None
    url: str | None = None
    proxy: str | None = None
    served_model: str | None = None


class DeploymentRecord(Record, kw_only=True):
    spec: Deployment
    # Planned and not yet measured. A search counts as one.
    cells_left: int
    launches: list[LaunchRecord] = []
    cells: list[CellRecord] = []
    error: str | None = None


class Manifest(Record, kw_only=True):
    format: int = FORMAT
    checksum: str = ""
    command: Literal["run", "bench"]
    name: str
    created: str
    study_fingerprint: str
    slo: Slo
    baseline: str | None = None
    deployments: dict[str, DeploymentRecord]
    # Files of cells that were cut short and then measured again.
    set_aside: list[StoredFile] = []
