from pathlib import Path

import pytest

import inferdyno
from inferdyno import Deployment, Speculation, Study

BASE = """\
model: model.gguf
deployments:
  base:
    engine: llama.cpp
    program: ./llama-server
"""


def load(text):
    Path("s.yaml").write_text(text)
    return inferdyno.load_study("s.yaml").deployments


def test_lists_of_values_multiply_and_name_their_deployments(engines):
    found = load(f"""{BASE}\
    settings: {{context: 512, kv_cache: int4}}
    matrix:
      KV-Cache: [int8, null]
      max_sequences: [2, 16]
      speculation: [{{ngram: 3}}]
      exclude: {{kv_cache: null, max_sequences: 16}}
""")
    assert {name: (d.settings.kv_cache, d.settings.max_sequences) for name, d in found.items()} == {
        "base-int8-max_sequences=2-ngram=3": ("int8", 2),
        "base-int8-max_sequences=16-ngram=3": ("int8", 16),
        "base-kv_cache=default-max_sequences=2-ngram=3": (None, 2),
    }
    kept = {(each.settings.context, each.settings.speculation) for each in found.values()}
    assert kept == {(512, Speculation(ngram=3))}


@pytest.mark.parametrize("axis", ["settings: {threads: [1, 2]}", "settings.threads: [1, 2]"])
def test_a_setting_may_be_written_with_its_section(engines, axis):
    assert list(load(f"{BASE}    matrix: {{{axis}}}")) == ["base-threads=1", "base-threads=2"]


def test_models_of_the_same_name_are_told_apart(engines):
    found = load(BASE + "    matrix: {engine: vllm, model: [a/x, b/x]}")
    assert list(found) == ["base-vllm-a/x", "base-vllm-b/x"]


def test_named_variants_change_any_key(engines):
    Path("qat.gguf").touch()
    found = load(f"""{BASE}\
    matrix:
      size:
        Big: {{price: {{usd_per_hour: 4}}, env: {{Mode: big}}}}
        small: {{price: {{usd_per_hour: 1}}}}
      build:
        BASE:
        QAT: {{model: qat.gguf, settings: {{kv_cache: int8}}}}
      exclude: [{{size: big, build: [qat]}}]
""")
    assert {n: (d.price.usd_per_hour, Path(d.model).stem, d.env) for n, d in found.items()} == {
        "base-Big-BASE": (4, "model", {"Mode": "big"}),
        "base-small-BASE": (1, "model", {}),
        "base-small-QAT": (1, "qat", {}),
    }


def test_the_studys_matrix_multiplies_all_that_is_launched(engines):
    found = load(f"""matrix: {{threads: [1, 2]}}\n{BASE}\
  other: {{extends: base, matrix: {{threads: 4, kv_cache: int8}}}}
  single: {{extends: other, matrix: null}}
  up: {{url: "localhost:1"}}
""")
    expected = ["base-threads=1", "base-threads=2", "other-threads=4-int8", "single", "up"]
    assert list(found) == expected
    alone = "model: model.gguf\nmatrix: {engine: llama.cpp, program: [./llama-server]}"
    assert list(load(alone)) == ["llama.cpp-llama-server"]


def test_what_a_matrix_made_can_be_extended_and_is_not_multiplied_again(engines):
    found = load(f"""matrix: {{threads: [1, 2]}}\n{BASE}\
  last: {{extends: more-int8, settings: {{context: 512}}}}
  more: {{extends: base-threads=2, matrix: {{kv_cache: [int8]}}}}
""")
    assert list(found) == ["base-threads=1", "base-threads=2", "more-int8", "last"]
    assert found["last"].settings.given() == {"threads": 2, "kv_cache": "int8", "context": 512}
    alone = "model: model.gguf\nmatrix: {engine: llama.cpp, program: [./llama-server]}\n"
    assert len(load(alone + "deployments: {a: {extends: llama.cpp-llama-server}}")) == 2
    with pytest.raises(inferdyno.InputError, match="did you mean 'base-threads=1'"):
        load(f"matrix: {{threads: 1}}\n{BASE}  a: {{extends: base-threads=3}}")


def test_in_python_too_and_a_checked_study_is_not_multiplied_again(engines):
    deployment = Deployment(
        engine="llama.cpp", program="./llama-server", matrix={"threads": [1, 2]}
    )
    study = inferdyno.load_study(Study(model="model.gguf", deployments={"a": deployment}))
    assert [each.settings.threads for each in study.deployments.values()] == [1, 2]
    assert inferdyno.load_study(study) == study


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ("kv_cach: [int8]", "s.yaml:7: .*did you mean 'kv_cache'"),
        ("kv_cache: [int8, fp8]", "s.yaml:7: deployments.base-fp8.settings.kv_cache: llama.cpp"),
        ("threads: [1, many]", "s.yaml:7: .*expected a whole number"),
        ("concurrency: [1, 2]", "varies under `loads`"),
        ("threads: []", "the axis 'threads' is empty"),
        ("threads: [1, 1]", "two deployments would be named 'base-threads=1'"),
        ("{threads: [1], exclude: {threads: 1}}", "it excludes every deployment"),
        ("{threads: [1], exclude: {threads: 3}}", "'threads' has no '3'"),
        ("{threads: [1], exclude: {thread: 1}}", "no axis 'thread'"),
        ("{threads: [1], exclude: [x]}", "expected an axis and its value"),
        ("build: {opt: {kv_cache: int8}}", "'kv_cache' belongs under 'settings'"),
        ("build: {opt: fp8}", "expected a deployment's keys under 'opt'"),
        ("build: {opt: {extends: base}}", "'extends' cannot be used inside a matrix"),
        ("[threads]", "expected axes"),
        (str({axis: list(range(1, 40)) for axis in ("threads", "context")}), "more than 1,000"),
    ],
)
def test_a_mistake_is_named_with_its_line(engines, matrix, message):
    with pytest.raises(inferdyno.InputError, match=message):
        load(f"{BASE}    matrix:\n      {matrix}\n")
