"""Every value of every setting, GPU and TPU ones too, through the engines' own parsers."""

import os
import re
import subprocess

import msgspec
import pytest
from support import TESTS, launch_of, with_each_setting

from inferdyno.engines import ENGINES
from inferdyno.spec import Settings

TOOLS = TESTS.parent / ".tools/engines"


def launches_of(engine):
    groups = with_each_setting(ENGINES[engine]).values()
    return [launch_of(engine, settings) for group in groups for settings in group]


@pytest.mark.parametrize("environment", ["vllm", "vllm-newest", "sglang", "ray-serve"])
def test_generated_flags_pass_the_engines_own_parser(environment):
    engine = environment.removesuffix("-newest")
    launches = launches_of(engine)
    misspelt = launch_of(engine, Settings(), args=("--max-model-lenght", "8"))
    done = subprocess.run(
        [TOOLS / environment / "bin/python", "-P", TESTS / "engines/parse_flags.py", engine],
        input=msgspec.json.Encoder().encode_lines([*launches, misspelt]).decode(),
        env=os.environ | {"VLLM_TARGET_DEVICE": "cpu", "PYTHONDONTWRITEBYTECODE": ""},
        capture_output=True,
        text=True,
    )
    expected = ["taken"] * len(launches) + ["refused"]
    assert re.findall(r"verdict: (\w+)", done.stdout) == expected, done.stderr[-3000:]


def test_llama_cpp_takes_its_flags_and_fails_only_for_want_of_the_model():
    for launch in launches_of("llama.cpp"):
        command = [TOOLS / "llama.cpp/bin/llama-server", *launch.arguments]
        said = subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
        cause = "invalid device: CUDA0" if "CUDA0" in launch.arguments else "failed to load model"
        assert cause in said, launch.arguments
