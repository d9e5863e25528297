"""Real engines' replies, replayed. The expected values are read from them without product code."""

import json
import random
import re

import pytest
from support import TESTS, replay

CAPTURES = sorted((TESTS / "captures").glob("*/*.http"))
BROKEN_BEHIND_A_200 = {
    "litert-lm-0.18.1/chat-overlong": "stream_error",
    "litert-lm-0.18.1/chat-template-error": "stream_error",
    "llama-cpp-python-0.3.16/chat-overlong": "empty_response",
    "vllm-0.32.0/sigterm-mid-stream": "disconnected",
}


def name_of(path):
    return f"{path.parent.name}/{path.stem}"


def by_line(data):
    return [(1000 * (n + 1), line) for n, line in enumerate(data.splitlines(keepends=True))]


@pytest.mark.parametrize("path", CAPTURES, ids=name_of)
def test_capture_is_read_rightly(path):
    data = path.read_bytes()
    sample, status = replay(by_line(data)), int(data.split()[1])
    assert sample.error == (
        BROKEN_BEHIND_A_200.get(name_of(path)) if status == 200 else f"http_{status}"
    )
    if sample.error:
        assert sample.message
        return
    events = [
        (at, json.loads(line[5:])) for at, line in by_line(data) if line.startswith(b"data: {")
    ]
    choices = [(at, event["choices"][0]) for at, event in events if event["choices"]]
    with_text = [
        at for at, each in choices if each.get("text") or each.get("delta", {}).get("content")
    ]
    assert sample.chunks == len(with_text)
    assert ("not_streamed" in sample.warnings) == (not events)
    if events:
        # An event ends with the blank line that follows it.
        assert (sample.first_token_us, sample.last_token_us) == (
            with_text[0] + 1000,
            with_text[-1] + 1000,
        )
    if counts := re.findall(rb'"completion_tokens": ?(\d+)', data):
        assert sample.output_tokens == int(counts[-1])
        assert sample.input_tokens == int(re.findall(rb'"prompt_tokens": ?(\d+)', data)[-1])
        cached = re.findall(rb'"cached_tokens": ?(\d+)', data)
        assert sample.cached_tokens == (int(cached[-1]) if cached else None)
    assert ("tokens_estimated" in sample.warnings) == (not counts)


@pytest.mark.parametrize("path", CAPTURES, ids=name_of)
def test_any_split_of_a_capture_gives_the_same_sample(path):
    data, rng = path.read_bytes(), random.Random(name_of(path))
    for _ in range(5):
        cuts = sorted(rng.sample(range(1, len(data)), rng.randint(1, 100)))
        pieces = [(5, data[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        assert replay(pieces, keep_text=True) == replay([(5, data)], keep_text=True)


def test_an_answer_cut_by_the_context_is_short():
    data = (TESTS / "captures/vllm-0.32.0/overlong-prompt-plus-output.http").read_bytes()
    sample = replay(by_line(data), fixed_tokens=100)
    assert (sample.error, sample.message) == ("short_output", "17 of the 100 tokens asked for")
