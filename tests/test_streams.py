"""The event-stream standard, and replies that no scenario or capture covers."""

import json
import random
import re

import pytest
from support import STREAM_END, STREAM_HEAD, chunked, replay, summary_of

from inferdyno.load.events import EventParser
from inferdyno.redaction import Redactor
from inferdyno.workloads.tokenizer import token_counter


def event(delta=None, finish=None, **more):
    body = {"choices": [{"delta": delta or {}, "finish_reason": finish}], **more}
    return b"data: %s\n\n" % json.dumps(body).encode()


def closing(tokens, finish="stop", **details):
    usage = {"prompt_tokens": 5, "completion_tokens": tokens, "completion_tokens_details": details}
    return event(finish=finish, usage=usage)


def stream(*pieces, **options):
    """One piece every 10 ms, from 100 ms."""
    arrivals = [(100_000 + 10_000 * n, chunked(piece)) for n, piece in enumerate(pieces)]
    return replay([(0, STREAM_HEAD), *arrivals, (arrivals[-1][0], STREAM_END)], **options)


WORD = event({"content": " word"})


@pytest.mark.parametrize(
    ("data", "events"),
    [
        (b"data: a\rdata: b\r\r", [(b"", b"a\nb")]),
        (b"data: a\r\n\r\ndata: b\n\r", [(b"", b"a"), (b"", b"b")]),
        (b"\xef\xbb\xbfdata: a\n\n\xef\xbb\xbfdata: b\n\n", [(b"", b"a")]),
        (b"data\n\ndata\ndata\n\n", [(b"", b""), (b"", b"\n")]),
        (b"data:  a\n\n", [(b"", b" a")]),
        (b": data: a\nretry: 5\nid: 1\nDATA: b\ndata : c\n\n", []),
        (b"event: x\n\ndata: a\n\nevent: y\ndata: b:c\n\n", [(b"", b"a"), (b"y", b"b:c")]),
        (b"data: a\x0b\x0c\xe2\x80\xa8\xc2\x85b\n\n", [(b"", b"a\x0b\x0c\xe2\x80\xa8\xc2\x85b")]),
        (b"data: never ended\n", []),
    ],
)
def test_the_standard_at_every_cut(data, events):
    for cut in range(len(data)):
        parser = EventParser()
        assert parser.feed(data[:cut]) + parser.feed(data[cut:]) == events


def test_random_streams_agree_with_a_plain_reading_of_the_standard():
    rng, parts = random.Random(1), [b"data", b"event", b":", b" ", b"x", b"\n", b"\n", b"\r"]
    for _ in range(3000):
        data = b"".join(rng.choices(parts, k=30))
        expected, name, lines = [], b"", []
        for line in re.split(b"\r\n|\n|\r", data)[:-1]:
            field, value = re.fullmatch(b"([^:]*):? ?(.*)", line).groups()
            name = value if field == b"event" else name
            lines += [value] * (field == b"data")
            if not line:
                expected += [(name, b"\n".join(lines))] * bool(lines)
                name, lines = b"", []
        parser, size = EventParser(), rng.randint(1, 9)
        pieces = [data[start : start + size] for start in range(0, len(data), size)]
        assert [each for piece in pieces for each in parser.feed(piece)] == expected


def test_the_shortcut_for_repeated_events_changes_nothing():
    """Whole events can take the shortcut, and halves of events cannot."""
    rng = random.Random(2)
    texts = [" a", " a", "content", "null", "", '"', "\\", "é", "\n", 'x","tool":"y', "}"]
    odd = [b": ping\n\n", event(error="boom"), b"data: [DONE]\n\n", WORD.replace(b"word", b'w"rd')]
    for _ in range(500):
        field = rng.choice(["content", "reasoning"])
        pieces = [
            rng.choice(odd) if rng.random() < 0.05
            else event({rng.choice([field] * 9 + ["content"]): rng.choice(texts)}, id="content")
            for _ in range(12)
        ] + [closing(12)]  # fmt: skip
        whole = [(n, chunked(piece)) for n, piece in enumerate(pieces)]
        halves = [(n, chunked(piece[:5]) + chunked(piece[5:])) for n, piece in enumerate(pieces)]
        first, second = (
            replay([(0, STREAM_HEAD), *each, (13, STREAM_END)]) for each in (whole, halves)
        )
        assert first == second


@pytest.mark.parametrize(
    ("pieces", "error"),
    [
        ([WORD, closing(1, "abort")], "stream_error"),
        ([WORD, closing(1, "content_filter")], "stream_error"),
        ([WORD, b'data: {"object": "error", "message": "no"}\n\n'], "stream_error"),
        ([WORD, closing(1), event(error={"message": "late"})], "stream_error"),
        ([WORD, b"event: error\ndata: overloaded\n\n"], "stream_error"),
        ([WORD, b"data: [DONE]\n\n"], "truncated"),
        ([closing(1)], "empty_response"),
        ([WORD, b"data: 5\n\n", closing(1)], "malformed_event"),
        ([WORD.replace(b"word", b"\xff"), closing(1)], "malformed_event"),
        ([b"data: " + b"[" * 100_000 + b"\n\n"], "malformed_event"),
        ([b"<html>Sign in</html>"], "malformed_event"),
        ([b'{"error": "quota"}'], "stream_error"),
        ([b"event: ping\ndata: tick\n\n", b"data:\n\n", WORD, closing(1)], None),
        ([event({"content": "a"}, logprob=float("-inf")), closing(1)], None),
        ([event({"content": [{"type": "text", "text": "a"}]}), closing(1)], None),
        ([WORD.replace(b', "finish', b',\ndata: "finish'), closing(1)], None),
    ],
)
def test_outcome(pieces, error):
    assert stream(*pieces).error == error


def test_interim_responses_are_passed_over():
    interim = b"HTTP/1.1 103 Early Hints\r\nlink: x\r\n\r\n"
    sample = replay([(0, interim + STREAM_HEAD), (7, chunked(WORD + closing(1)) + STREAM_END)])
    assert (sample.error, sample.first_token_us) == (None, 7)


def test_a_reply_that_is_not_http_is_named():
    assert replay([(0, b"SSH-2.0-OpenSSH\r\n")]).error == "malformed_http"


def test_a_running_count_gives_the_tokens_of_the_first_chunk():
    counted = [event({"content": "x"}, usage={"completion_tokens": n}) for n in (1, 6, 11)]
    assert summary_of([stream(*counted, closing(11))]).tpot_ms.mean == 20 / 10


def test_bundled_events_give_gaps_between_arrivals_and_the_right_tpot():
    summary = summary_of([stream(*[WORD * 3] * 5, closing(15))])
    assert summary.warnings == ["stream_bundled"]
    assert (summary.itl_ms.p50, summary.tpot_ms.mean) == (10, pytest.approx(10 / 3))


def test_a_gateway_that_fills_a_buffer_first_gives_no_decode_speed():
    summary = summary_of([stream(*[WORD * 70] * 3, closing(210))])
    assert (summary.warnings, summary.tpot_ms) == (["stream_buffered"], None)


def test_tool_calls_that_a_parser_held_back_are_named():
    calls = [
        event({"tool_calls": [{"function": part}]}) for part in ({"name": "f"}, {"arguments": "{}"})
    ]
    summary = summary_of([stream(*calls, closing(200, "tool_calls"))])
    assert (summary.warnings, summary.tpot_ms) == (["tool_calls_held"], None)


def test_reasoning_that_was_never_streamed_does_not_flatter_tpot():
    summary = summary_of([stream(*[WORD] * 10, closing(510, reasoning_tokens=500))])
    assert summary.warnings == ["reasoning_hidden"]
    assert (summary.output_tokens, summary.tpot_ms.mean) == (510, 10)


@pytest.mark.parametrize(("sent", "tokens"), [(b'{"prediction":{}}', 10), (b"{}", 30)])
def test_only_a_prediction_that_was_thrown_away_is_taken_off_the_output(sent, tokens):
    sample = stream(*[WORD] * 10, closing(30, rejected_prediction_tokens=20), sent=sent)
    assert sample.output_tokens == tokens


def test_a_call_of_a_custom_tool_is_an_answer():
    calls = [event({"tool_calls": [{"custom": part}]}) for part in ({"name": "f"}, {"input": "a"})]
    summary = summary_of([stream(*calls, closing(2, "tool_calls"))])
    assert (summary.requests.ok, summary.ttft_ms.mean) == (1, 100)


def test_only_reasoning_has_a_ttft_and_no_first_answer():
    summary = summary_of([stream(*[event({"reasoning": "hm"})] * 3, closing(3, "length"))])
    assert (summary.ttft_ms.mean, summary.first_answer_ms) == (100, None)


def test_an_estimate_is_never_the_length_asked_for_and_has_no_start_token(tmp_path):
    start = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    a, b = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    tokenizer = {
        "version": "1.0",
        "model": {"type": "WordLevel", "vocab": {"<s>": 0, "?": 1}, "unk_token": "?"},
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing", "single": [start, a], "pair": [start, a, b],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "truncation": {"max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "padding": {
            "strategy": {"Fixed": 32}, "direction": "Right", "pad_id": 1, "pad_type_id": 0,
            "pad_token": "?",
        },
    }  # fmt: skip
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    pieces = [*[event({"content": " a,b,"})] * 5, event(finish="length")]
    sample = stream(
        *pieces, fixed_tokens=64, keep_text=True, count_tokens=token_counter(str(tmp_path))
    )
    assert (sample.output_tokens, sample.warnings) == (20, ("tokens_estimated",))


def test_a_key_is_masked_even_where_the_message_is_cut():
    body = b"x" * 390 + b"sk-0123456789abcdef"
    head = b"HTTP/1.1 401 No\r\ncontent-length: %d\r\n\r\n" % len(body)
    assert "sk-" not in replay([(0, head + body)], redact=Redactor(["sk-0123456789abcdef"])).message
