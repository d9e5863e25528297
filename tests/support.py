"""What several test files need."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from inferdyno.engines import ENGINES
from inferdyno.engines.protocol import Site
from inferdyno.load.reply import Reply, ReplyOptions
from inferdyno.load.request import Request
from inferdyno.metrics.columns import to_columns
from inferdyno.metrics.summary import summarize
from inferdyno.records import Sample
from inferdyno.spec import Cell, Deployment, Load, Settings, Shape, Speculation

TESTS = Path(__file__).parent
COMMAND = [sys.executable, "-m", "inferdyno"]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Put before a command, it runs that in a network with nothing but loopback.
CONFINED = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
STREAM_END = b"0\r\n\r\n"


def cli(*arguments, within=(), **options):
    done = subprocess.run(
        [*within, *COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        **options,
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


def processes_marked(mark, where=bool):
    """Those that were started with it as the variable TEST_MARK."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TEST_MARK") == mark and process.pid != os.getpid():
                found += [process] if where(process) else []
    return found


def verdicts(cell):
    return {check.name: check.verdict for check in cell.checks}


def reason(cell, name):
    return next(check.reason for check in cell.checks if check.name == name)


def can_confine():
    trial = [*CONFINED, "true"]
    return shutil.which("unshare") and not subprocess.run(trial, capture_output=True).returncode


def wait_until(condition, limit_s=60):
    deadline = time.monotonic() + limit_s
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def chunked(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def replay(arrivals, fixed_tokens=None, ending="close", sent=b"", **reading):
    """The sample for (microseconds, bytes) pairs, as the transport would take it."""
    reply, at_us = (
        Reply(
            Request(0, sent, "", 9, fixed_tokens or 10**6, bool(fixed_tokens)),
            0,
            ReplyOptions(**reading),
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


def launch_of(engine, settings, **changes):
    model = "/models/m.gguf" if ".gguf" in ENGINES[engine].models else MODEL
    deployment = Deployment(engine=engine, model=model, settings=settings, **changes)
    site = Site(
        port=1234, metrics_port=1235, scratch=Path("/scratch"), gpus=int(settings.device == "cuda")
    )
    return ENGINES[engine].launch(deployment, site)


def with_each_setting(engine):
    """For each setting that it takes, settings that differ in nothing else."""
    usual = {"device": ("cpu", "cuda", "tpu"), "memory_share": (0.5, 0.75)}
    usual |= dict.fromkeys(
        ("random_weights", "prefix_caching", "continuous_batching"), (True, False)
    )
    usual["tensor_parallel"] = (1, 2)
    base = {"continuous_batching": True} if engine.name == "transformers" else {}
    found = {}
    for name, spellings in engine.settings.items():
        values = list(spellings) or usual.get(name, (512, 1024))
        if name == "speculation":
            drafter = {"draft": "some/drafter", "tokens": 3}
            values = [
                Speculation(**{"ngram": 3} if v == "ngram" else drafter | {"method": v})
                for v in values
            ]
        found[name] = [Settings(**base | {name: value}) for value in values]
    if base:
        del found["prefix_caching"]  # It follows continuous_batching, and is refused otherwise.
    return found
