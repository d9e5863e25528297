"""Was it the server that was meant, in good health, and doing only our work?"""

from collections.abc import Iterator

from inferdyno.checks.evidence import Evidence, Finding
from inferdyno.engines import ENGINES
from inferdyno.engines.protocol import choice_of

# Beyond this, a difference in work shows in the figures.
_COUNT_TOLERANCE = 0.02
# Engines round a size up to whole blocks.
_LARGEST_BLOCK_TOKENS = 256
_SIZES = ("context", "kv_cache_tokens")
_CHOICES = (
    "device", "dtype", "quantization", "kv_cache", "prefix_caching", "speculation",
    "tensor_parallel",
)  # fmt: skip


def healthy(evidence: Evidence) -> Finding:
    before, after = evidence.record.healthy_before, evidence.record.healthy_after
    if False in (before, after):
        when = "before" if before is False else "after"
        return "fail", f"the server's health page failed {when} the cell", "see the server's log"
    if before and after:
        return "pass", "the server was healthy before and after", None
    return "unproved", "the server has no health page", None


def build_recorded(evidence: Evidence) -> Finding:
    launch = evidence.launch
    version = launch.engine_version
    weights = [each.revision or each.sha256 for each in launch.weights] or [None]
    if version and None not in weights:
        return "pass", f"{launch.engine} {version}, on weights {str(weights[0])[:12]}", None
    unknown = ["the engine's version"] * (not version) + ["which weights"] * (None in weights)
    return "unproved", f"the server does not tell {' or '.join(unknown)}", None


def settings_applied(evidence: Evidence) -> Finding | None:
    asked, effective = evidence.deployment.settings.given(), evidence.launch.effective
    if not asked:
        return None
    told = {name: choice_of(value) for name, value in asked.items() if name in effective}
    speculation = evidence.deployment.settings.speculation
    # Where the study does not say what kind a drafter is, the engine may tell by itself.
    if speculation and not speculation.method and effective.get("speculation") in ("mtp", "eagle3"):
        told["speculation"] = effective["speculation"] if speculation.draft else "ngram"
    if not told:
        return "unproved", "the engine reports none of the settings that were given", None
    other = {name: effective[name] for name in told if not _is_same(name, told[name], effective)}
    if not other:
        return "pass", f"the engine confirms {', '.join(told)}", None
    reason = "; ".join(f"{name} is {value}, not {told[name]}" for name, value in other.items())
    known = ENGINES[evidence.deployment.engine or ""].settings
    # A word that inferdyno does not know may be the engine's own for the same thing.
    contradicted = any(
        name in _CHOICES and (not known[name] or value in (*known[name], "none", "auto"))
        for name, value in other.items()
    )
    return "fail" if contradicted else "warn", reason, "see `args`, `env` and the engine's log"


def counts_agree(evidence: Evidence) -> Finding:
    server = evidence.server
    if server and not server.one_process:
        reason = "the metrics came from several replicas, or the server restarted"
        return "unproved", reason, "name one replica's page as metrics_url"
    if not (pairs := list(_counts(evidence))):
        return "unproved", "the server publishes no counts to compare with", None
    differing = [pair for pair in pairs if pair[1] != pair[2]]
    if not differing:
        same = ", ".join(f"{ours:,} {what}" for what, _, ours in pairs)
        return "pass", f"the server also counted {same}", None
    reason = "the server counted " + ", ".join(
        f"{theirs:,} {what} to the client's {ours:,}" for what, theirs, ours in differing
    )
    if evidence.summary.requests.failed:
        return "unproved", f"{reason}, but some requests failed part-way", None
    # A health probe is a request, and next to no work.
    of_work = [pair for pair in pairs if pair[0] != "requests"] or pairs
    excess = [(theirs - ours) / max(1, ours) for _, theirs, ours in of_work]
    if max(excess) > _COUNT_TOLERANCE:
        return "fail", reason, "other traffic shared the server: measure it alone"
    if min(excess) >= -_COUNT_TOLERANCE:
        return "warn", reason, "too little to change the figures"
    if evidence.deployment.url:
        return "warn", reason, "other replicas, or a cache in front, answered the rest"
    return "fail", reason, "the engine did less than its replies claim: see its log"


def loopback_only(evidence: Evidence) -> Finding | None:
    launch = evidence.launch
    if evidence.deployment.url or evidence.deployment.on_a_cluster:
        return None
    if launch.confined:
        return "pass", "the engine ran in a network of its own", None
    if launch.open_ports is None:
        return "unproved", "what listens is none of the processes that can be seen from here", None
    if launch.open_ports:
        reason = f"other machines could reach the engine at {', '.join(launch.open_ports)}"
        return "warn", reason, "confine it, or keep the machine behind a firewall"
    return "pass", "the engine listened on loopback alone", None


def client_near(evidence: Evidence) -> Finding | None:
    placement = evidence.launch.placement
    if not (placement and evidence.deployment.on_a_cluster):
        return None
    if evidence.deployment.target.load == "cluster":
        return "pass", f"the load came from {placement.client}", None
    reason = "the load went through the API server, which adds to every latency"
    return "warn", reason, "set target.load to cluster"


def _is_same(name: str, asked: object, effective: dict[str, bool | int | float | str]) -> bool:
    value = effective[name]
    if name in _SIZES and isinstance(value, int) and isinstance(asked, int):
        return 0 <= value - asked < _LARGEST_BLOCK_TOKENS
    return value == asked


def _counts(evidence: Evidence) -> Iterator[tuple[str, int, int]]:
    """Each thing that both counted: its name, the server's count and the client's."""
    server, summary = evidence.server, evidence.summary
    if server is None:
        return
    pairs = {"requests": (server.requests, summary.requests.ok)}
    if summary.input_tokens and "tokens_estimated" not in summary.warnings:
        pairs["prompt tokens"] = server.input_tokens, summary.input_tokens
        pairs["output tokens"] = server.output_tokens, summary.output_tokens
        if summary.cached_tokens is not None:
            uncached = summary.input_tokens - summary.cached_tokens
            pairs["uncached prompt tokens"] = server.computed_tokens, uncached
    yield from ((what, a, b) for what, (a, b) in pairs.items() if a is not None)
