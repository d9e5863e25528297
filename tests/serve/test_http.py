"""`inferdyno serve`, as its clients see it."""

import json
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import tokenizers
from support import COMMAND, cli, verdicts, wait_until
from transformers import PreTrainedTokenizerFast

import inferdyno
from inferdyno.serve.text import ModelTokenizer, StandInTokenizer, TextStream

CONFIG = {
    "model_type": "llama", "vocab_size": 512, "hidden_size": 64, "intermediate_size": 64,
    "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 100_000,
}  # fmt: skip
HELLO = [{"role": "user", "content": "Hello there"}]


@contextmanager
def serving(model, *options):
    command = [*COMMAND, "serve", model, "--port", "0", "--threads", "1", "--name", "m", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line.split()[-1] for line in process.stderr if line.startswith("Serving"))
            yield httpx.Client(base_url=url, trust_env=False, timeout=60)
        finally:
            process.send_signal(signal.SIGTERM)
        assert (process.stderr.read(), process.wait(20)) == ("", 0)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = tmp_path_factory.mktemp("bare") / "any-name.json"
    config.write_text(json.dumps(CONFIG))
    options = "--random-weights --context 50000 --max-sequences 2 --max-queue 1 --ngram 3"
    with serving(config, *options.split()) as client:
        yield client


def metric(server, name):
    lines = dict(line.split()[-2:] for line in server.get("/metrics").text.splitlines())
    return float(lines[f"inferdyno:{name}"])


def events_of(server, path, **body):
    *events, done = server.post(path, json=body | {"stream": True}).text.strip().split("\n\n")
    assert done == "data: [DONE]"
    return [json.loads(event.removeprefix("data: ")) for event in events]


def test_chat_and_completions_streamed_and_plain_say_the_same(server):
    asked = {"model": "m", "max_tokens": 12, "temperature": 0.8, "seed": 3}
    plain = server.post("/v1/chat/completions", json=asked | {"messages": HELLO}).json()
    text = plain["choices"][0]["message"]["content"]
    assert (len(text.split()), plain["choices"][0]["finish_reason"]) == (12, "length")

    usage = {"stream_options": {"include_usage": True}}
    *chunks, last = events_of(server, "/v1/chat/completions", messages=HELLO, **asked, **usage)
    assert "".join(each["choices"][0]["delta"]["content"] for each in chunks) == text
    assert chunks[0]["choices"][0]["delta"]["role"] == "assistant"
    assert (last["choices"], last["usage"]) == ([], plain["usage"])

    tokens = server.post("/tokenize", json={"messages": HELLO}).json()["tokens"]
    assert len(tokens) == plain["usage"]["prompt_tokens"]
    assert (
        server.post("/v1/completions", json=asked | {"prompt": tokens}).json()["choices"][0]["text"]
        == text
    )
    chunks = events_of(server, "/v1/completions", prompt=tokens, **asked)
    assert "".join(each["choices"][0]["text"] for each in chunks) == text

    stop = " ".join(text.split()[4:6])
    cut = server.post("/v1/completions", json=asked | {"prompt": tokens, "stop": stop}).json()
    assert (cut["choices"][0]["text"], cut["choices"][0]["finish_reason"]) == (
        text.split(stop)[0],
        "stop",
    )
    assert cut["usage"]["completion_tokens"] == 6


def test_cached_tokens_and_their_reset(server):
    def cached(**more):
        body = {"prompt": "word " * 40, "max_tokens": 1} | more
        return server.post("/v1/completions", json=body).json()["usage"]["prompt_tokens_details"][
            "cached_tokens"
        ]

    assert [cached(), cached(), cached(cache_salt="x")] == [0, 32, 0]
    server.post("/reset_prefix_cache")
    assert cached() == 0


def test_log_probabilities(server):
    body = {
        "messages": HELLO,
        "max_tokens": 3,
        "temperature": 0,
        "logprobs": True,
        "top_logprobs": 2,
    }
    [choice] = server.post("/v1/chat/completions", json=body).json()["choices"]
    entries = choice["logprobs"]["content"]
    assert "".join(each["token"] for each in entries) == choice["message"]["content"]
    for each in entries:
        best, second = each["top_logprobs"]
        assert 0 > each["logprob"] == best["logprob"] >= second["logprob"]


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"messages": [{"role": "user", "content": "word " * 50_000}]}, 400, "context of 50,000"),
        ({"max_tokens": 49_999}, 400, "the answer needs 49,999"),
        ({"n": 2}, 400, "does not honour `n`"),
        ({"frequency_penalty": 0.5}, 400, "`frequency_penalty`"),
        ({"tools": [{"type": "function"}]}, 400, "`tools`"),
        ({"response_format": {"type": "json_object"}}, 400, "`response_format`"),
        ({"max_token": 5}, 400, "`max_token`"),
        ({"temperature": -1}, 400, "temperature"),
        ({"top_logprobs": 3}, 400, "needs `logprobs`"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "`image_url`"),
        ({"messages": []}, 400, "messages"),
        ({"messages": None, "prompt": ""}, 400, "the prompt is empty"),
        ({"messages": None, "prompt": [1, 2**40]}, 400, "outside the vocabulary"),
        ({"user": "x" * 2**24}, 400, "larger than the limit"),
        ({"model": "other"}, 404, "only the model 'm'"),
        ({"n": 1, "repetition_penalty": 1.0, "stop": None, "ignore_eos": True}, 200, "choices"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_it_does_not_honour_is_refused_by_name(server, changes, status, cause):
    path = "/v1/completions" if "prompt" in changes else "/v1/chat/completions"
    reply = server.post(path, json={"messages": HELLO, "max_tokens": 1} | changes)
    assert reply.status_code == status and cause in reply.text


def test_a_full_queue_gets_429_and_work_stops_when_clients_leave(server):
    def open_request(stream):
        body = json.dumps({"prompt": "hello", "max_tokens": 49_000, "stream": stream})
        head = f"POST /v1/completions HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}\r\n\r\n"
        connection = socket.create_connection(("127.0.0.1", server.base_url.port))
        connection.sendall((head + body).encode())
        return connection

    before = metric(server, "output_tokens_total")
    connections = [open_request(stream) for stream in (True, False, True)]
    wait_until(lambda: metric(server, "requests_waiting") == 1 < metric(server, "requests_running"))
    assert server.post("/v1/completions", json={"prompt": "one more"}).status_code == 429
    for connection in connections:
        connection.close()
    wait_until(lambda: metric(server, "requests_running") + metric(server, "requests_waiting") == 0)
    assert metric(server, "output_tokens_total") - before < 49_000
    assert metric(server, "kv_cache_usage") == 0


def test_bench_recognises_it_and_their_counts_agree(server):
    options = {"input_tokens": 200, "output_tokens": 24, "requests": 6, "concurrency": 2}
    report = inferdyno.bench(str(server.base_url), cache=["cold", "warm"], **options)
    assert report.deployments[0].launches[0].engine == "torch"
    for cell in report.cells:
        assert (cell.input_tokens, cell.output_tokens) == (1200, 144)
        assert {verdicts(cell)[name] for name in ("counts_agree", "cache_state")} == {"pass"}
    assert report.cells[0].server.speculation_acceptance > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--kv-cache int4", "valid: float16, bfloat16, fp8"),
        ("--dtype half", "--dtype: 'half' is not valid"),
        ("--ngram 0", "--ngram: expected a whole number"),
    ],
)
def test_a_wrong_option_is_named_before_anything_loads(options, message):
    done = cli("serve", "any/model", *options.split())
    assert done.returncode == 2 and message in done.stderr


def test_a_port_in_use_and_a_config_without_weights(server):
    from inferdyno.serve import serve

    Path("config.json").write_text(json.dumps(CONFIG))
    with pytest.raises(inferdyno.InputError, match="cannot listen"):
        serve("config.json", port=server.base_url.port)
    with pytest.raises(inferdyno.InputError, match="use --random-weights"):
        serve("config.json", port=0)
    with pytest.raises(inferdyno.InputError, match=r"no (usable )?tokenizer"):
        serve(".", port=0)


def test_the_stand_in_has_text_for_every_id_and_reads_it_back():
    tokenizer, every = StandInTokenizer(262_144), list(range(262_144))
    assert tokenizer.encode(tokenizer.decode(every)) == every


@pytest.mark.parametrize(
    ("stops", "kept"), [([], None), (["🦜 sp", "never"], "Grüße, 世界! The "), (["speaks"], None)]
)
def test_text_comes_in_whole_characters_and_ends_before_a_stop(model_folder, stops, kept):
    tokenizer, text = ModelTokenizer(str(model_folder)), "Grüße, 世界! The 🦜 spea"
    stream, pieces = TextStream(tokenizer.decode, [], stops), []
    for token in tokenizer.encode(text):
        pieces += [] if stream.stopped else [stream.add(token)]
    assert "".join([*pieces, stream.flush()]) == (kept or text)


def byte_fallback_tokenizer():
    """The kind that Llama 2, Mistral and Gemma have."""
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"▁": 256, "a": 257, "▁a": 258}
    own = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
    own.normalizer, steps = tokenizers.normalizers.Replace(" ", "▁"), tokenizers.decoders
    own.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1, 0)]
    )
    PreTrainedTokenizerFast(tokenizer_object=own).save_pretrained("bytes")
    return ModelTokenizer("bytes")


def test_characters_that_span_tokens(model_folder):
    for tokenizer in (ModelTokenizer(str(model_folder)), byte_fallback_tokenizer()):
        tokens = tokenizer.encode("🦩 a龘")
        assert b"".join(map(tokenizer.bytes_of, tokens)).decode() == "🦩 a龘"
        stream = TextStream(tokenizer.decode, tokenizer.encode("🦩🦩")[-5:], [])
        assert "".join([*map(stream.add, tokens), stream.flush()]) == "🦩 a龘"
        stream = TextStream(tokenizer.decode, [], [" "])
        pieces = [*map(stream.add, tokenizer.encode("a 🦩")[:-1]), stream.flush()]
        assert (pieces[0], pieces[-1], stream.stopped) == ("a", "", True)


def test_a_request_cannot_replace_the_chat_template(model_folder):
    with pytest.raises(inferdyno.InputError, match="cannot set `chat_template`"):
        ModelTokenizer(str(model_folder)).encode_chat(HELLO, {"chat_template": "{{ 1 / 0 }}"})


def test_what_openais_client_sends_by_habit_is_taken(server):
    answer = {"role": "assistant", "content": "Hi", "refusal": None, "tool_calls": []}
    chat = {"messages": [*HELLO, answer, *HELLO], "max_tokens": 1, "metadata": {"a": "b"}}
    assert server.post("/v1/chat/completions", json=chat).status_code == 200
    completion = server.post("/v1/completions", json={"prompt": ["a"], "logprobs": 0}).json()
    assert [len(each) for each in completion["choices"][0]["logprobs"]["top_logprobs"]] == [1] * 16
    assert "one `prompt`" in server.post("/v1/completions", json={"prompt": ["a", "b"]}).text
