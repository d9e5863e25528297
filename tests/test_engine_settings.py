"""Neutral settings as each engine spells them. `make test-engines` asks the engines themselves."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml
from servers.gpus import Card
from support import MODEL, TESTS, launch_of, with_each_setting

import inferdyno
from inferdyno.engines import ENGINES
from inferdyno.engines.protocol import choice_of
from inferdyno.spec import Settings, Speculation

EXAMPLES = TESTS.parent / "examples"


def command(engine, **settings):
    return " ".join(launch_of(engine, Settings(**settings)).arguments)


@pytest.mark.parametrize("name", ENGINES)
def test_no_setting_that_an_engine_takes_is_ignored(name):
    for setting, choices in with_each_setting(ENGINES[name]).items():
        launches = [repr(launch_of(name, each)) for each in choices]
        # With one value there is nothing to tell the engine: it cannot do otherwise.
        if len(ENGINES[name].settings[setting]) != 1:
            assert len(set(launches)) == len(launches) > 1, setting


@pytest.mark.parametrize("name", sorted(ENGINES.keys() - {"custom"}))
def test_every_engine_is_told_to_listen_on_loopback(name):
    launch = launch_of(name, Settings())
    assert "127.0.0.1" in repr(launch) and "1234" in repr(launch)


def test_llama_cpp_gets_the_whole_context_for_each_slot():
    assert "--parallel 8 --ctx-size 16384" in command("llama.cpp", context=2048, max_sequences=8)
    assert "--parallel 4 --ctx-size 8192" in command("llama.cpp", context=2048)


def test_vllm_quantizes_by_the_name_that_its_platform_takes():
    assert "--quantization fp8_per_tensor " in command("vllm", quantization="fp8")
    assert "--quantization fp8 " in command("vllm", quantization="fp8", device="tpu")


def test_five_draft_tokens_are_five_guesses_everywhere():
    five = {"speculation": Speculation(ngram=5)}
    assert '"num_speculative_tokens": 5' in command("vllm", **five)
    assert "--speculative-num-draft-tokens 6" in command("sglang", **five)
    assert "--spec-ngram-simple-size-m 5" in command("llama.cpp", **five)


def test_ray_serve_takes_vllms_flags():
    args = (
        "--enforce-eager", "--no-enable-log-requests", "--block-size=32", "--seed", "-1",
        "--speculative-config.prompt_lookup_max", "7", "--tokenizer-mode", "slow",
        "--experimental-configs.stream-batching-interval-ms", "50",
    )  # fmt: skip
    launch = launch_of("ray-serve", Settings(speculation=Speculation(ngram=2)), args=args)
    [config] = map(json.loads, launch.config.values())
    assert config["experimental_configs"] == {"stream_batching_interval_ms": 50}
    assert config["engine_kwargs"].pop("speculative_config")["prompt_lookup_max"] == 7
    assert config["engine_kwargs"] == {
        "enable_prompt_tokens_details": True, "enforce_eager": True, "enable_log_requests": False,
        "block_size": 32, "seed": -1, "tokenizer_mode": "slow",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("deployment", "message"),
    [
        ("{engine: vLLM, settings: {continuous_batching: no}}", "cannot do continuous_batching"),
        ("{engine: sglang, settings: {kv_cache: int4}}", "valid: bfloat16, fp8"),
        ("{engine: mistralrs, settings: {speculation: {ngram: 3}}}", "valid: mtp"),
        ("{engine: vllm, settings: {speculation: {ngram: 3, draft: a/b}}}", "either {ngram: N}"),
        ("{engine: vllm, settings: {speculation: {tokens: 3}}}", "expected {ngram: N}"),
        ("{engine: vllm, settings: {bucket_padding: 128}}", "needs device: tpu"),
        ("{engine: vllm, model: model.gguf}", "vllm needs a hub id or a model's folder"),
        ("{engine: vllm, model: 'a b'}", "vllm needs a hub id"),
        ("{engine: vllm, args: [--revision, v1]}", "write `revision`"),
        ("{engine: LiteRT LM}", "needs the path of a .litertlm file"),
        ("{engine: llama_cpp, model: model.gguf, revision: v1}", "only for a hub model"),
        ("{engine: ollama, model: llama3, settings: {threads: 1}}", "it needs a GGUF file"),
        ("{engine: ray-serve, args: [-q, fp8]}", "only vLLM's long flags"),
        ("{engine: llama-cpp-python, model: model.gguf}", "has no llama-cpp-python"),
        ("{engine: vllm, environment: nowhere}", "a folder, with .*nowhere/bin/vllm"),
        ("{command: ./llama-server}", "write {port}"),
        ("{command: './llama-server {port}', settings: {threads: 1}}", "only its `command`"),
        ("{command: './llama-server {port}', engine: vllm}", "set `engine` to custom"),
        ("{command: './llama-server {port} > log'}", "no shell runs it"),
        ("{command: 'A=1 ./llama-server {port}'}", "put variables in `env`"),
        ("{command: './llama-server \"{port}'}", "a quote is not closed"),
        ("{command: [./llama-server, [a]], env: {A: [b]}}", "expected a single value"),
        ("{engine: vllm, settings: {threads: [1, 2]}}", "list them under `matrix`"),
        ("{engine: custom}", "needs a `command`"),
        ("{engine: vllm, metrics_url: 'localhost:1'}", "for a deployment with a url"),
        ("{url: 'host.test', hardware: {gpus: 0}}", "need the address of its `dcgm`"),
    ],
)
def test_what_an_engine_cannot_honour_is_refused_by_name(engines, deployment, message):
    Path("s.yaml").write_text(f"model: {MODEL}\ndeployments:\n  a: {deployment}")
    with pytest.raises(inferdyno.InputError, match=message.replace("{", r"\{")):
        inferdyno.load_study("s.yaml")


def test_the_docs_table_says_what_each_engine_takes():
    text = (TESTS.parent / "docs/engines.md").read_text()
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    names = next(row for row in rows if row[1:2] == ["torch"])[1:]
    table = {row[0]: row[1:] for row in rows if len(row) == len(names) + 1}
    assert set(names) == ENGINES.keys() - {"custom"}
    for setting in Settings.__struct_fields__:
        for name, written in zip(names, table[setting], strict=True):
            spellings = ENGINES[name].settings.get(setting)
            takes = {str(choice_of(each)).lower() for each in spellings or ()} or {"yes"}
            expected = set() if spellings is None else takes
            assert set(re.findall(r"[a-z0-9]+", written)) == expected, (name, setting)


@pytest.mark.parametrize(
    ("example", "cards", "count"),
    [
        ("six-engines.yaml", [Card("Tesla T4")], 11),
        ("six-engines-cpu.yaml", [], 6),
        ("base-opt-qat.yaml", [Card()] * 4 + [Card("NVIDIA L40S")], 6),
    ],
)
def test_an_example_is_sound_once_its_engines_and_models_are_there(driver, example, cards, count):
    driver(cards)
    Path("examples").mkdir()
    path = Path(shutil.copy(EXAMPLES / example, "examples"))
    text = path.read_text()
    for model in re.findall(r"[\w./-]+\.(?:gguf|litertlm)", yaml.dump(yaml.safe_load(text))):
        create(path.parent / model)
    for environment in re.findall(r"environment: ([\w./-]+)", text):
        for engine in ENGINES.values():
            create(path.parent / environment / "bin" / (engine.program or "custom"))
    assert len(inferdyno.load_study(path).deployments) == count


def create(path):
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o755)
