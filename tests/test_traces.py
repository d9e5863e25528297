import json
from pathlib import Path

import pytest
from pytest import approx
from support import stored_samples

import inferdyno
from inferdyno import InputError
from inferdyno.workloads.traces import read_trace

AZURE = """TIMESTAMP,ContextTokens,GeneratedTokens
2023-11-16 23:59:59.7500000,1200,10
2023-11-17 00:00:00.2500000,40,3
"""


def trace_of(name, text):
    Path(name).write_text(text)
    return read_trace(Path(name).absolute())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("azure.csv", AZURE),
        (
            "dates.csv",
            AZURE.replace("2023-11-16", "16.11.2023").replace("2023-11-17 00", "11/17/2023 0"),
        ),
        ("shown.csv", AZURE.replace("2023-11-16", "16 Nov 2023").replace("1200", "1.20E+03")),
        (
            "excel.csv",
            "Trace\n\n"
            + AZURE.lower().replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        ),
        (
            "burst.csv",
            "Timestamp,Model,Request tokens,Response tokens\n5.5,a,40,3\n5.1,a,9,0\n"
            "5,b,1200,10.0\n",
        ),
        (
            "moon.jsonl",
            '{"timestamp": 0, "input_length": 1200, "output_length": 10}\n'
            '{"timestamp": 500, "input_length": 40, "output_length": 3}',
        ),
    ],
)
def test_each_format_gives_the_same_trace(name, text):
    trace = trace_of(name, text)
    assert trace.seconds.tolist() == [0, 0.5]
    assert (trace.input_tokens.tolist(), trace.output_tokens.tolist()) == ([1200, 40], [10, 3])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2023-11-17", "11/12/2023", "a.csv:3: the timestamp .* day or month first"),
        (",40,", ",-4,", "a.csv:3: contexttokens"),
        (",10", "", "a.csv:2: a length"),
    ],
)
def test_a_bad_row_is_named(old, new, message):
    with pytest.raises(InputError, match=message):
        trace_of("a.csv", AZURE.replace(old, new))


def test_a_replay_keeps_timing_lengths_and_prefixes(serve):
    rows = [
        (0, 1100, 3, [0, 1, 2]),
        (600, 1300, 4, [0, 1, 3]),
        (1200, 700, 5, [0, 4]),
        (1800, 600, 2, [5, 6]),
    ]
    keys = ("timestamp", "input_length", "output_length", "hash_ids")
    Path("t.jsonl").write_text(
        "\n".join(json.dumps(dict(zip(keys, row, strict=True))) for row in rows)
    )
    server = serve()
    for _ in range(2):
        report = inferdyno.bench(server.url, trace="t.jsonl", speed=2)
        samples = stored_samples(report.folders[0])
        assert [(s["due_us"], s["input_tokens"], s["output_tokens"]) for s in samples] == [
            (ms * 500, tokens_in, tokens_out) for ms, tokens_in, tokens_out, _ in rows
        ]
        assert [s["cached_tokens"] for s in samples] == approx([0, 1024, 512, 0], abs=18)
        assert {c.name: c.verdict for c in report.cells[0].checks}["cache_state"] == "pass"
    assert report.cells[0].cell.label == "t cold 2x"
    assert not [p for p in inferdyno.verify(report.folders).problems if "samples of" in p]


@pytest.mark.parametrize(
    ("name", "requests", "first"),
    [
        ("azure_2023_code_2000.csv", 2000, (4808, 10)),
        ("azure_2023_conv_2000.csv", 2000, (374, 44)),
        ("burstgpt_30.csv", 29, (472, 18)),
        ("mooncake_conversation_2000.jsonl", 2000, (6758, 500)),
    ],
)
def test_public_traces_replay(public_data, serve, name, requests, first):
    path = public_data / "traces" / name
    trace = read_trace(path)
    assert (len(trace.seconds), (trace.input_tokens[0], trace.output_tokens[0])) == (
        requests,
        first,
    )
    speed = max(1, trace.seconds[19])
    [cell] = inferdyno.bench(serve().url, trace=path, requests=20, speed=speed, scale=0.1).cells
    assert cell.requests.ok == 20
    assert cell.input_tokens == approx(trace.input_tokens[:20].sum() / 10, rel=0.05)
