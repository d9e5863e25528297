"""How the figures were got, and how to read them."""

from inferdyno.reporting.blocks import Facts, Section
from inferdyno.reporting.model import Report
from inferdyno.reporting.text import figure_name
from inferdyno.stats import NOISE

_METHOD = {
    "ranking": "Deployments meet on the workloads, loads and cache modes that all of them ran. Each"
    " counts at its highest throughput that passes every check and meets the targets, in every"
    " prompt group. Several"
    " workloads are combined by geometric mean.",
    "ties": "A difference counts only if its 95% interval excludes no change. With no interval, one"
    f" under {NOISE:.0%} is noise.",
    "pooling": "Prompt groups weigh the same. Throughput is all their tokens over all their time."
    " The groups' mean is the plain mean of their rates, which short prompts dominate.",
    "cost": "Hourly compute over output tokens, so prefill is paid for too. Storage, network and"
    " the control plane are left out. Check the prices before you buy.",
}
_TERMS = {
    "load": "c=4 keeps four requests in flight; 4/s sends four a second, whatever comes back.",
    "cold, warm": "A cold prompt opens with new text. A warm one was sent before.",
    "TTFT": "From sending a request to its first token: queueing and prefill. Lower is better.",
    "TPOT": "The mean time that a token takes, after the first chunk. Lower is better.",
    "ITL": "The gaps between arrivals of tokens: the stalls that a reader sees.",
    "E2E": "From sending a request to the end of its answer. Lower is better.",
    "decode": "The inverse of TPOT: how fast one user's answer comes. Higher is better.",
    "prefill": "Uncached prompt tokens over TTFT, with one request in flight. Higher is better.",
    "output tok/s": "The tokens of all successful requests over the whole time: capacity, and not"
    " one user's speed.",
    "p50, p90, p95": "Half, 90% and 95% of requests were at or below this. Pooled over prompt"
    " groups, the tail is that of the longest prompts.",
    "±": "Half the 95% interval of the figure before it.",
    "knee, wall": "The load with the most throughput for its latency; the load past which only"
    " latency grows, or requests are dropped.",
    "tok/s a $/h": "Output tokens a second for each dollar an hour. Higher is better.",
    "quality": "pass: its answers hold against the baseline's. unchanged: it computes what the"
    " baseline does. unverified: it may not, and no gate settled it.",
}


def method(report: Report) -> Section:
    targets = ", ".join(f"{figure_name(t)} within {1e3 * s:,g} ms" for t, s in report.slo.items())
    facts = [("targets", targets or "None were set."), *_METHOD.items()]
    terms = Section("How to read it", [Facts(list(_TERMS.items()))])
    return Section("Method", [Facts(facts), terms], anchor="method")
