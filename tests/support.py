"""What several test files need."""

import json
import subprocess
import sys
import time
from pathlib import Path

from inferdyno.load.reply import Reading, Reply
from inferdyno.load.request import Request
from inferdyno.metrics.columns import to_columns
from inferdyno.metrics.summary import summarize
from inferdyno.records import Sample
from inferdyno.spec import Cell, Load, Shape

TESTS = Path(__file__).parent
COMMAND = [sys.executable, "-m", "inferdyno"]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
STREAM_END = b"0\r\n\r\n"


def cli(*arguments, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def strict_json(text):
    def refuse(constant):
        raise ValueError(constant)

    return json.loads(text, parse_constant=refuse)


def stored_samples(folder):
    """Read without product code, and without the half line that a kill can leave."""
    files = [
        each for each in sorted(Path(folder).glob("samples/*")) if "unmeasured" not in each.name
    ]
    return [json.loads(line) for each in files for line in each.read_text().split("\n")[:-1]]


def all_text_in(folder):
    return "".join(each.read_text() for each in Path(folder).rglob("*") if each.is_file())


def wait_until(condition, limit_s=60):
    deadline = time.monotonic() + limit_s
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def chunked(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def replay(arrivals, fixed_tokens=None, ending="close", **reading):
    """The sample for (microseconds, bytes) pairs, as the transport would take it."""
    reply, at_us = (
        Reply(
            Request(0, b"", "", 9, fixed_tokens or 10**6, bool(fixed_tokens)), 0, Reading(**reading)
        ),
        0,
    )
    for at_us, data in arrivals:
        if not reply.complete:
            reply.feed(data, at_us)
    if not reply.complete and ending == "close":
        reply.closed(at_us)
    elif not reply.complete:
        reply.give_up("timeout", "silence", at_us)
    return reply.sample()


def request(index=0, sent_ms=0, ttft_ms=100, gap_ms=10, tokens=11, **changes):
    """The sample of a well-behaved request."""
    first, last = sent_ms + ttft_ms, sent_ms + ttft_ms + gap_ms * (tokens - 1)
    moments = {
        "sent_us": sent_ms, "first_token_us": first, "last_token_us": last,
        "finished_us": last, "ended_us": last,
    }  # fmt: skip
    fields = {name: round(ms * 1000) for name, ms in moments.items()} | {
        "gaps_us": [round(gap_ms * 1000)] * (tokens - 1),
        "chunks": tokens,
        "output_tokens": tokens,
        "input_tokens": 128,
        "expected_tokens": 128,
    }
    return Sample(index=index, prompt_hash="", **fields | changes)


def cell_with(cache="cold", **load):
    return Cell(workload="w", shape=Shape(), cache=cache, load=Load(**load or {"concurrency": 1}))


def summary_of(samples, slo=None, **cell):
    return summarize(to_columns([samples]), cell_with(**cell), slo or {})
