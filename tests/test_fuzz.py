"""Damaged input gives an InputError or a recorded failure. FUZZ_SCALE=50 searches for longer."""

import json
import os
import random
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from support import STREAM_END, STREAM_HEAD, TESTS, chunked, replay, summary_of

import inferdyno
from inferdyno import InputError
from inferdyno.catalog.prices import read_prices
from inferdyno.evidence.prometheus import series_in
from inferdyno.importers import read_results
from inferdyno.importers.records import deployment_records
from inferdyno.quality.numbers import final_number, only_number
from inferdyno.store.files import decode_samples
from inferdyno.workloads.survey import count_prompts
from inferdyno.workloads.traces import read_trace

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
PIECES = [
    *(bytes([byte]) for byte in b"\0\r\n\t\"',;:[]{}-.&*!%|\\ \xff"),
    *(each.encode() for each in ("²", "٣", "\ufeff", "\u2028", "1e999", "\\ud800", "9" * 5000)),
]
VALUES = [
    None, True, -1, 0, 0.5, 2**31, 2**63, 10**400, 1e308, float("nan"), float("inf"), "", "x", "²",
    "\ud800", "\0", "1e999", [], [None], [[]], [-1], {}, {"text": 1}, {"\ud800": 1},
]  # fmt: skip
STUDY = {
    "name": "s",
    "model": "m",
    "seed": 1,
    "slo": {"ttft_p95": "500ms"},
    "workloads": {"a": {"input_tokens": "100-200", "output_tokens": 8, "shared_prefix": "25%"}},
    "loads": [{"concurrency": [1, 4], "requests": 20}, {"rate": 2.5, "duration": "5s"}],
    "quality": {"tasks": [{"task": "classification", "limit": 2}], "max_drop": 0.02},
    "deployments": {
        "a": {"url": "http://127.0.0.1:1/v1", "price": {"usd_per_hour": 2}, "headers": {"A": "b"}},
        "b": {"extends": "a", "extra_body": {"top_k": 1}, "hardware": {"accelerator": "l4"}},
    },
}
PROMPTS = [
    {"prompt": "Hello", "system": "Be brief", "max_tokens": 16, "tools": [{"type": "function"}]},
    {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}], "stop": ["."]},
    {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
    {"url": "/v1/completions", "body": {"prompt": "Once", "n": 1}},
]
TRACE = [
    {"timestamp": 0, "input_length": 1200, "output_length": 10, "hash_ids": [1, 2, 3]},
    {"timestamp": "2023-11-16 18:17:03", "input_length": 600, "output_length": 3, "hash_ids": [1]},
]
VLLM = {
    "model_id": "m", "num_prompts": 2, "completed": 2, "request_rate": 3, "max_concurrency": 1,
    "burstiness": 2, "duration": 2, "total_output_tokens": 8, "median_ttft_ms": 90, "gpu_count": 1,
    "random_input_len": 64, "random_output_len": 4, "random_range_ratio": 0.5, "errors": ["", ""],
    "ttfts": [0.1, 0.2], "latencies": [0.5, 0.6], "output_lens": [4, 4], "itls": [[0.1], [0.1]],
}  # fmt: skip
USAGE = {
    "prompt_tokens": 5,
    "completion_tokens": 3,
    "prompt_tokens_details": {"cached_tokens": 1},
    "completion_tokens_details": {"reasoning_tokens": 1},
}
EVENTS = [
    {"choices": [{"delta": {"content": "a"}}], "usage": {"completion_tokens": 1}, "error": None},
    {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{"}}]}}]},
    {"choices": [{"text": "b", "finish_reason": "length", "logprobs": {}}], "usage": USAGE},
]


def damaged(rng, data):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        copied = data[rng.randrange(len(data) + 1) :][:30]
        data = data[:at] + rng.choice([b"", copied, *PIECES]) + data[at + rng.choice([0, 1, 9]) :]
    return data


def altered(rng, value):
    """With one value, at any depth, replaced."""
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.1:
        return rng.choice(VALUES)
    key, copy = (
        rng.choice(list(value if isinstance(value, dict) else range(len(value)))),
        value.copy(),
    )
    copy[key] = altered(rng, value[key])
    return copy


def forms_of(sound, count):
    rng = random.Random(0)
    for _ in range(count * SCALE):
        if isinstance(sound, bytes):
            yield damaged(rng, sound)
        elif rng.random() < 0.3:
            yield damaged(rng, json.dumps(sound, indent=1).encode())
        else:
            yield json.dumps(altered(rng, sound)).encode()


def study(path):
    msgspec.json.encode(inferdyno.load_study(path))


def prompts(path):
    for turns in (1, 2):
        count_prompts(path.absolute(), turns)


def trace(path):
    assert read_trace(path.absolute()).seconds[-1] < float("inf")


def results(path):
    msgspec.json.encode(deployment_records(read_results(path)))


FILES = {
    "study.yaml": (study, STUDY),
    "prompts.json": (prompts, PROMPTS),
    "prompts.csv": (prompts, b'prompt,max_tokens,stop,top_p\n"a, b",16,"["".""]",0.5\nc,1,,\n'),
    "trace.json": (trace, TRACE),
    "trace.csv": (trace, b"timestamp,input_tokens,output_tokens\n16.11.2023 1:02,9,1\n5.5,4,3\n"),
    "prices.csv": (
        lambda path: read_prices(path, {}),
        b"name;price;gpu;gpus;date\na;$1.234,5;l4;2;3 Aug 2026\nb;2,5/h;;;2026-08\n",
    ),
    "vllm.json": (results, VLLM),
    "table.csv": (results, (TESTS.parent / "examples/published/gpu-clouds.csv").read_bytes()),
}


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_read_or_refused(name):
    read, sound = FILES[name]
    for number, data in enumerate(forms_of(sound, 150)):
        path = Path(f"{number}-{name}")
        path.write_bytes(data)
        with suppress(InputError):
            read(path)
        path.unlink()


@pytest.mark.parametrize(
    ("name", "read", "text", "cause"),
    [
        ("p.txt", prompts, "a\n" + "b" * 200, ":2: one line is over the limit"),
        ("p.csv", prompts, "prompt\n" + "b" * 200, ":2: one line is over the limit"),
        ("t.csv", trace, "timestamp,input_tokens,output_tokens\n45246.9,9,1\n45247.1,9,1", "days"),
        ("s.yaml", study, f"name: &a {'a' * 20_000}\nmodel: [{'*a,' * 900}]", "16 MiB, with alias"),
        ("s.yaml", study, 'name: "\\ud83d"', "half a character"),
    ],
    ids=["text", "table", "days", "aliases", "surrogate"],
)
def test_what_would_be_misread_is_refused(monkeypatch, name, read, text, cause):
    monkeypatch.setattr("inferdyno.readers.rows.MAX_ROW_CHARACTERS", 100)
    Path(name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read(Path(name))


def test_a_study_saved_as_json_keeps_its_emoji():
    Path("s.yaml").write_text(json.dumps(STUDY | {"name": "🚀"}))
    assert inferdyno.load_study("s.yaml").name == "🚀"


def check_reply(arrivals):
    sample = replay(arrivals, keep_text=True)
    assert decode_samples(msgspec.json.encode(sample)) == [sample]
    assert min(sample.output_tokens, sample.input_tokens or 0, sample.cached_tokens or 0) >= 0
    summary_of([sample])


def test_any_value_in_an_event_gives_a_sample_that_can_be_stored_and_summed():
    rng = random.Random(0)
    for _ in range(400 * SCALE):
        events, place = list(EVENTS), rng.randrange(len(EVENTS))
        events[place] = altered(rng, events[place])
        pieces = [chunked(b"data: %s\n\n" % json.dumps(each).encode()) for each in events]
        check_reply(list(enumerate([STREAM_HEAD, *pieces, STREAM_END], 1)))


def test_damage_to_a_real_reply_gives_a_sample():
    rng, captures = random.Random(0), sorted(TESTS.glob("captures/*/*.http"))
    for _ in range(300 * SCALE):
        data, size = damaged(rng, rng.choice(captures).read_bytes()), rng.choice([40, 300, 9999])
        check_reply([(1 + at, data[at : at + size]) for at in range(0, len(data), size)])


def test_a_damaged_metrics_page_gives_only_sound_values():
    page = b'a:b{x="1",y="\\"}"} 1.5e3 17\nc 2 # {id="x"} 1\n'
    for data in forms_of(page, 1000):
        assert all(
            0 <= s.value < 1e14 for s in series_in(data.decode(errors="replace"), ["a:b", "c"])
        )


def test_any_answer_has_a_number_or_none():
    text = rb"Answer: **1,200.5** \boxed{2 \frac{1}{0}} #### -3 \times 10^{4} one hundred and two"
    for data in forms_of(text, 1000):
        final_number(answer := data.decode(errors="replace"))
        only_number(answer)
