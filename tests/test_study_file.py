"""Mistakes are named with file, line, cause and the nearest valid name, before anything starts."""

import sys
from pathlib import Path

import pytest
from support import TESTS, cli

from inferdyno import Deployment, InputError, Settings, Study, Sweep, load_study
from inferdyno.study.cells import cells_of

GOOD = f"""\
model: model.gguf
workloads:
  chat: {{input_tokens: 64, output_tokens: 8, cache: [cold, warm]}}
loads: {{concurrency: [1, 4], requests: 8}}
slo: {{ttft_p95: 2s, tpot_p95: 30ms}}
deployments:
  base:
    engine: llama.cpp
    program: {sys.executable}
    settings: {{threads: 1, kv_cache: int8}}
    args: [-fa, on, --temp, 1.10]
  tuned:
    extends: base
    settings: {{kv_cache: null, context: 512}}
  remote:
    url: http://localhost:8000
    price: {{usd_per_hour: 3.00}}
"""


def load(text):
    Path("model.gguf").touch()
    Path("s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_study("s.yaml")


def test_a_good_study():
    study = load(GOOD)
    assert (study.name, study.slo) == ("s", {"ttft_p95": 2.0, "tpot_p95": 0.03})
    assert study.deployments["tuned"].settings == Settings(threads=1, context=512)
    assert study.deployments["tuned"].args == ("-fa", "on", "--temp", "1.10")
    assert [cell.label for cell in cells_of(study)] == [
        "chat cold c=1", "chat cold c=4", "chat warm c=1", "chat warm c=4",
    ]  # fmt: skip


@pytest.mark.parametrize(
    "saved",
    [
        GOOD.replace("\n", "\r\n").encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        "---\n# A title\n\n" + GOOD.replace("\n", "  \n\n"),
        GOOD.replace("engine: llama", "Engine: Llama")
        .replace("cold", "COLD")
        .replace("kv_cache", "KV-cache"),
        GOOD.replace("[1, 4]", "'1, 4'")
        .replace("2s", "2000 MS")
        .replace("requests: 8", "requests: '8'"),
    ],
)
def test_as_people_save_and_type_it(saved):
    assert load(saved) == load(GOOD)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "workloads:",
            "workload:",
            "s.yaml:2: workload: unknown key 'workload'; did you mean 'workloads'?",
        ),
        (
            "threads: 1",
            "thread: 1",
            ":10: deployments.base.settings.thread: unknown key 'thread'; did you mean 'threads'?",
        ),
        (
            "    args:",
            "    dtype: float32\n    args:",
            "s.yaml:11: deployments.base.dtype: 'dtype' belongs under 'settings'",
        ),
        (
            "threads: 1",
            "threads: many",
            "s.yaml:10: deployments.base.settings.threads: expected a whole number",
        ),
        ("threads: 1", "threads: yes", "expected a whole number"),
        ("threads: 1", "threads:1", "needs a space after the colon"),
        ("2s", "2", "s.yaml:5: slo.ttft_p95: '2' needs a unit, as in 2ms or 2s"),
        ("30ms", "30mss", "unknown unit 'mss'; did you mean 'ms'?"),
        (
            "llama.cpp",
            "lama.cpp",
            ":8: deployments.base.engine: unknown engine 'lama.cpp'; did you mean 'llama.cpp'?",
        ),
        (
            "threads: 1",
            "dtype: float16",
            "s.yaml:10: deployments.base.settings.dtype: llama.cpp has no setting 'dtype'",
        ),
        ("int8", "fp8", "llama.cpp cannot do kv_cache: fp8"),
        (sys.executable, "./gone", "s.yaml:9: deployments.base.program:"),
        ("model.gguf", "other.gguf", "other.gguf does not exist"),
        (
            "extends: base",
            "extends: bas",
            "s.yaml:13: deployments.tuned.extends: no deployment 'bas'; did you mean 'base'?",
        ),
        ("extends: base", "extends: tuned", "extends in a circle: tuned > tuned"),
        ("  tuned:", "  base:", "s.yaml:12: 'base' is given twice, first on line 7"),
        ("context: 512", "context: 64", "the workload 'chat' needs 72 tokens"),
        ("-fa, on", "--host, 0.0.0.0", "keep the engine on loopback"),
        ("    price:", "    settings: {threads: 1}\n    price:", "already running"),
        ("3.00", "-1", "expected a number above 0"),
        ("[1, 4]", "[1,024]", "write 1024"),
        ("  base:", "\tbase:", "s.yaml:7: a tab is not allowed"),
        ("requests: 8", "requests: 8, duration: 1m", "not both"),
        ("requests: 8", "waves: 8, duration: 1m", "only to a concurrency"),
    ],
)
def test_a_mistake_is_named_once(old, new, message):
    with pytest.raises(InputError) as refusal:
        load(GOOD.replace(old, new))
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "deployments: there must be at least one"),
        ("- a\n- b", "expected keys and values, found a list"),
        ("deployments: {}", "at least one"),
        ("# café".encode("latin-1"), "not UTF-8"),
        (BOMB, "more than 20,000 values"),
        ("a: &a [*a]", "nested deeper"),
        ("[" * 5000, "nested deeper"),
        ("#" * 2**21, "larger than"),
        ("```yaml\nmodel: a/b\n```", "s.yaml:1: .* code fence"),
        (f"deployments: {dict.fromkeys(range(1001), 0)}", "s.yaml:1: deployments: .* 1,000$"),
        (f"matrix: {{threads: {[*range(1, 600)]}, args: [{[0] * 600}]}}", "250,000 values"),
        (f"loads: {{rate: {[*range(1, 102)]}, repeats: 100}}", "10,000 cells"),
        (f"workloads: {{w: {{mix: {[{}] * 50}, groups: {dict.fromkeys(range(50))}}}}}", "2,000"),
        (str(dict.fromkeys(range(500), 0)), "and many more$"),
    ],
    ids=range(14),
)
def test_a_file_that_is_no_study(text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_all_mistakes_come_at_once_and_nothing_starts(engines):
    first = engines.deployment()
    study = engines.study(
        {"a": first, "b": first | {"setings": {}}, "c": first | {"engine": "vlm"}}
    )
    done = cli("run", study, "--out", "run")
    assert (done.returncode, done.stderr.count("study.yaml:")) == (2, 2)
    assert not Path("run").exists()
    assert not engines.journal.exists()


def test_a_missing_engine_names_its_install_command(monkeypatch):
    monkeypatch.setattr("inferdyno.targets.programs.find_program", lambda *_: None)
    with pytest.raises(InputError, match=r'pip install "\.\[torch\]"'):
        load("model: a/b\ndeployments: {a: {}}")


def test_a_study_made_in_python_is_checked_too():
    remote = {"a": Deployment(url="localhost:1")}
    assert load_study(Study(deployments=remote, slo={"e2e_p50": 1.5})).slo == {"e2e_p50": 1.5}
    with pytest.raises(InputError, match=r"loads\.concurrency: expected a whole number"):
        load_study(Study(deployments=remote, loads=(Sweep(concurrency=(0,)),)))


def test_a_study_made_in_python_takes_a_path(tmp_path):
    (config := tmp_path / "config.json").write_text("{}")
    random = Deployment(model=config, settings=Settings(random_weights=True))
    assert load_study(Study(deployments={"a": random})).deployments["a"].model == str(config)


@pytest.mark.parametrize(("requests", "counts"), [((), [10, 48]), ((2, 90), [3, 90])])
def test_waves_are_the_least_that_a_level_sends(requests, counts):
    study = Study(loads=(Sweep(concurrency=(1, 16), requests=requests, waves=3),))
    assert [cell.load.requests for cell in cells_of(study)] == counts


def test_the_quickstart_is_sound():
    study = load_study(TESTS.parent / "examples/quickstart.yaml")
    assert (len(study.deployments), len(cells_of(study))) == (3, 4)
