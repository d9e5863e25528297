"""What each target would start, what it refuses, and Docker's lifecycle with a stand-in."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from made_up import add_workload, deployment, write_run
from msgspec.structs import replace
from support import COMMAND, TESTS, all_text_in, cli, stored_samples, wait_until

import inferdyno
from inferdyno import InputError
from inferdyno.spec import Hardware
from inferdyno.study.access import for_storing
from inferdyno.study.reading import load_study
from inferdyno.study.resume import identity_of

EXAMPLES = TESTS.parent / "examples"
KUBERNETES = {"kind": "kubernetes", "context": "c"}
HUB_TOKEN = "hf_hunter22" + "x" * 26


def study_with(target, **keys):
    study = {
        "model": "org/model",
        "target": target,
        "deployments": {"a": {"engine": "vllm"} | keys},
    }
    study["loads"] = {"concurrency": 1, "requests": keys.pop("requests", 4)}
    study["deployments"]["a"].pop("requests", None)
    study["workloads"] = {"chat": {"input_tokens": 32, "output_tokens": 4}}
    Path("study.yaml").write_text(yaml.safe_dump(study))
    return "study.yaml"


def manifests(study, name="a"):
    return {each["kind"]: each for each in yaml.safe_load_all(inferdyno.render(study)[name])}


def pod_of(target, **keys):
    return manifests(study_with(KUBERNETES | target, **keys))["Deployment"]["spec"]["template"]


def fetching(**fields):
    return {"patch": {"pod": {"spec": {"initContainers": [{"name": "fetch"} | fields]}}}}


@pytest.mark.parametrize("example", sorted(each.name for each in EXAMPLES.glob("*.yaml")))
def test_every_example_renders_with_no_program_and_no_network(example):
    env = {"PATH": "", "HOME": str(Path.cwd()), "HF_HUB_OFFLINE": "1"}
    done = cli(
        "render", EXAMPLES / example, env=env | {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    )
    assert (done.returncode, "--port" in done.stdout or "RayService" in done.stdout) == (0, True)
    assert list(Path().iterdir()) == []


def test_every_target_gives_the_engine_the_same_arguments():
    keys = {
        "settings": {"kv_cache": "fp8"},
        "hardware": {"accelerators": 2},
        "environment": "envs/v",
    }
    local, docker = (
        shlex.split(inferdyno.render(study_with(kind, **keys))["a"], True)
        for kind in ("local", "docker")
    )
    in_a_pod = pod_of({}, **keys)["spec"]["containers"][0]["args"]
    assert docker[-len(in_a_pod) :] == in_a_pod
    assert local[-len(in_a_pod) :] == [each.replace("0.0.0.0", "127.0.0.1") for each in in_a_pod]
    assert {"--publish=127.0.0.1:8000:8000", '--gpus="device=0,1"'} <= set(docker)
    service = manifests(study_with(KUBERNETES | {"kind": "rayservice"}, **keys))["RayService"]
    [config] = yaml.safe_load(service["spec"]["serveConfigV2"])["applications"][0]["args"][
        "llm_configs"
    ]
    assert (
        config["engine_kwargs"].items()
        >= {"kv_cache_dtype": "fp8", "tensor_parallel_size": 2}.items()
    )


def test_the_serve_configuration_passes_rays_own_model():
    schema = pytest.importorskip("ray.serve.schema")
    for name in inferdyno.render(EXAMPLES / "gemma4-eks.yaml"):
        written = manifests(EXAMPLES / "gemma4-eks.yaml", name)["RayService"]["spec"][
            "serveConfigV2"
        ]
        [application] = schema.ServeDeploySchema(**yaml.safe_load(written)).applications
        assert application.import_path == "ray.serve.llm:build_openai_app"


@pytest.mark.parametrize(
    ("target", "hardware", "selector", "limits"),
    [
        (
            {"node_pool": "gpu"}, {"instance": "aws/p5.48xlarge", "accelerators": 4},
            {"instance-type": "p5.48xlarge", "capacity-type": "reserved", "nodepool": "gpu"},
            {"nvidia.com/gpu": 4},
        ),
        (
            {"capacity": "spot"}, {"instance": "aws/g6e.2xlarge"},
            {"instance-type": "g6e.2xlarge", "capacity-type": "spot"}, {"nvidia.com/gpu": 1},
        ),
        (
            {"context": "gke_project_zone_name"}, {"accelerator": "h100"},
            {"gke-accelerator": "nvidia-h100-80gb"}, {"nvidia.com/gpu": 1},
        ),
        (
            {}, {"accelerator": "tpu-v6e", "accelerators": 8},
            {"gke-tpu-accelerator": "tpu-v6e-slice", "gke-tpu-topology": "2x4"},
            {"google.com/tpu": 8},
        ),
        ({"image": "org/rocm:1"}, {"accelerator": "mi300x"}, {}, {"amd.com/gpu": 1}),
    ],
)  # fmt: skip
def test_placement_follows_the_catalogue(target, hardware, selector, limits):
    pod = pod_of(target, hardware=hardware)["spec"]
    assert {
        label.partition("/")[2]: v for label, v in pod.get("nodeSelector", {}).items()
    } == selector
    assert pod["containers"][0]["resources"]["limits"] == limits


def test_results_from_another_instance_of_a_cluster_are_not_reused():
    study = load_study(study_with(KUBERNETES), on_this_machine=False)
    small, large = (
        replace(study.deployments["a"], hardware=Hardware(instance=f"aws/g6e.{size}xlarge"))
        for size in (2, 16)
    )
    assert identity_of(small) != identity_of(large)


def test_a_patch_merges_by_name_and_cannot_take_the_labels_off():
    patch = {
        "metadata": {"labels": {"team": "ml", "inferdyno/study": None}},
        "spec": {
            "priorityClassName": "low",
            "nodeSelector": {"karpenter.sh/capacity-type": None},
            "containers": [{"name": "engine", "resources": {"requests": {"cpu": 4}}}],
        },
    }
    pod = pod_of(
        {"patch": {"pod": patch}, "model_cache": "models"}, hardware={"instance": "g6e.2xlarge"}
    )
    [engine], spec = pod["spec"]["containers"], pod["spec"]
    assert engine["resources"] == {"limits": {"nvidia.com/gpu": 1}, "requests": {"cpu": 4}}
    assert (spec["priorityClassName"], len(spec["nodeSelector"])) == ("low", 1)
    assert pod["metadata"]["labels"].items() >= {"team": "ml", "inferdyno/study": "study"}.items()
    assert spec["volumes"][1]["persistentVolumeClaim"] == {"claimName": "models"}


def test_a_patched_toleration_keeps_the_gpus():
    own = [{"key": "team", "effect": effect} for effect in ("NoSchedule", "NoExecute")]
    gpu, *rest = pod_of({"patch": {"pod": {"spec": {"tolerations": own}}}})["spec"]["tolerations"]
    assert (gpu["key"], rest) == ("nvidia.com/gpu", own)


def test_rays_head_takes_no_load_and_its_worker_may_write_to_the_cache():
    study = study_with(KUBERNETES | {"kind": "rayservice", "model_cache": "models"})
    spec = manifests(study)["RayService"]["spec"]
    worker = spec["rayClusterConfig"]["workerGroupSpecs"][0]["template"]["spec"]
    assert (spec["excludeHeadPodFromServeSvc"], worker["securityContext"]["fsGroup"]) == (True, 100)


def test_any_name_makes_a_valid_one_of_its_own():
    names = ["A b", "a-b", "東京", "x" * 200, "x" * 201, "1e3", "a\n---\nkind: Pod"]
    study = {
        "model": "m/m",
        "target": KUBERNETES,
        "deployments": {n: {"engine": "vllm"} for n in names},
    }
    Path("s.yaml").write_text(yaml.safe_dump(study))
    jobs = [
        each for each in yaml.safe_load_all(cli("render", "s.yaml").stdout) if each["kind"] == "Job"
    ]
    assert len({each["metadata"]["name"] for each in jobs}) == len(names)
    for metadata in (each["metadata"] for each in jobs):
        assert len(metadata["name"]) <= 40 and metadata["name"].replace("-", "").isalnum()
        assert all(len(value) <= 63 and value.isascii() for value in metadata["labels"].values())


@pytest.mark.parametrize(
    ("target", "keys", "cause"),
    [
        ({"context": "c"}, {}, "'kind' is missing"),
        ({"kind": "kubernetes"}, {}, "never assumed"),
        (KUBERNETES | {"image": "vllm/vllm-openai:latest"}, {}, "pin"),
        (KUBERNETES | {"image": "host:5000/vllm"}, {}, "pin"),
        (KUBERNETES, {"engine": "torch"}, "name one that holds torch"),
        (KUBERNETES, {"engine": "ollama", "model": "/cache/m.gguf"}, "as one container"),
        (KUBERNETES, {"model": "./weights"}, "cannot read this machine's files"),
        (KUBERNETES, {"hardware": {"accelerator": "tpu-v6e", "accelerators": 2}}, "1, 4 or 8"),
        (KUBERNETES | {"platform": "gke"}, {"hardware": {"accelerator": "l40s"}}, "on GKE it"),
        (KUBERNETES | {"kind": "rayservice"}, {"engine": "sglang"}, "Ray Serve runs vLLM"),
        (KUBERNETES, {"env": {"HF_TOKEN": "hunter22"}}, "target.secrets.HF_TOKEN"),
        (KUBERNETES, {"env": {"PLAIN": "${HOME}"}}, "target.secrets.PLAIN"),
        (KUBERNETES, {"args": ["--api-key", "hunter22"]}, "written into a manifest"),
        (KUBERNETES | {"patch": {"pod": {"spec": {"hostNetwork": True}}}}, {}, "beyond the"),
        (
            KUBERNETES | {"kind": "rayservice", "patch": {"resource": {"spec": {"serveService": {
                "spec": {"type": "LoadBalancer"}}}}}},
            {}, "beyond the cluster",
        ),
        (
            KUBERNETES | {"patch": {"load": {"spec": {"containers": [
                {"name": "load", "env": [{"name": "API_KEY", "value": "hunter22"}]}]}}}},
            {}, "use valueFrom",
        ),
        ({"kind": "docker", "docker_args": ["-p", "80:8000"]}, {}, "on loopback"),
        (KUBERNETES | fetching(command=["hf", "--token"], args=["hunter22"]), {}, "use valueFrom"),
        (KUBERNETES | fetching(command=["sh", "-c", f"get {HUB_TOKEN}"]), {}, "use valueFrom"),
        (
            KUBERNETES | {"secrets": {"KEY": "k"}}
            | fetching(env=[{"name": "KEY", "value": "hunter22"}]),
            {"env": {"KEY": "${KEY}"}}, "use valueFrom",
        ),
        (KUBERNETES | {"secrets": {"HF_TOKEN": HUB_TOKEN}}, {}, "not its value"),
        (KUBERNETES, {"env": {"PLAIN": HUB_TOKEN}}, "a hub token would be written"),
        (KUBERNETES, {"hardware": {"accelerator": "mi300x"}}, "holds vllm for rocm"),
        (KUBERNETES | {"patch": {"resource": {"spec": {"replicas": 3}}}}, {}, "must be 1"),
        (KUBERNETES | {"patch": {"head": {"spec": {"hostname": "h"}}}}, {}, "has a head"),
        ({"kind": "docker", "docker_args": ["-itp", "80:8000"]}, {}, "on loopback"),
        ({"kind": "docker", "docker_args": ["-itd"]}, {}, "on loopback"),
        ({"kind": "docker", "namespace": "n"}, {}, "for a cluster"),
    ],
)  # fmt: skip
def test_what_is_unsafe_or_impossible_is_refused(target, keys, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        inferdyno.render(study_with(target, **keys))
    assert "hunter22" not in str(refusal.value)


def test_a_secret_replaces_the_variable_that_a_local_run_uses():
    pod = pod_of({"secrets": {"HF_TOKEN": "hub"}}, env={"HF_TOKEN": "${NOT_SET_HERE}"})
    [token] = [each for each in pod["spec"]["containers"][0]["env"] if each["name"] == "HF_TOKEN"]
    assert token["valueFrom"] == {"secretKeyRef": {"name": "hub", "key": "HF_TOKEN"}}


@pytest.mark.parametrize(
    "command",
    [["hf", "download", "--token", "$(HF_TOKEN)", "org/m"], ["sh", "-c", 'hf --token="$HF_TOKEN"']],
)
def test_a_patch_may_refer_to_a_secret(command):
    env = [{"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}]
    [fetch] = pod_of(fetching(command=command, env=env))["spec"]["initContainers"]
    assert fetch["command"] == command


def test_docker_mounts_a_snapshot_with_its_blobs_and_nothing_of_the_users_to_write_to(tmp_path):
    snapshot, blob = tmp_path / "snapshots/abc", tmp_path / "blobs/123"
    snapshot.mkdir(parents=True)
    blob.parent.mkdir()
    blob.touch()
    (snapshot / "config.json").symlink_to("../../blobs/123")
    command = shlex.split(inferdyno.render(study_with("docker", model=str(snapshot)))["a"], True)
    assert [each.removeprefix("--volume=") for each in command if "--volume" in each] == [
        "inferdyno-models:/cache",
        f"{snapshot}:{snapshot}:ro",
        f"{blob.resolve()}:{blob}:ro",
    ]


@pytest.mark.skipif(not shutil.which("docker"), reason="needs Docker's client")
def test_dockers_own_client_accepts_the_command(tmp_path):
    for command in inferdyno.render(EXAMPLES / "gpu-clouds.yaml").values():
        env = os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
        done = subprocess.run(shlex.split(command, True), env=env, capture_output=True, text=True)
        assert "none.sock" in done.stderr


@pytest.fixture
def docker(tmp_path, monkeypatch):
    """The folder that has a file for each container."""
    for name, script in (("docker", "docker.py"), ("vllm", "paced.py")):
        Path(name).write_text(
            f'#!/bin/sh\nexec "{sys.executable}" "{TESTS}/servers/{script}" "$@"\n'
        )
        Path(name).chmod(0o755)
    Path("containers").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_STATE", str(tmp_path / "containers"))
    monkeypatch.setenv("HF_TOKEN", "planted-token")
    return Path("containers")


def docker_study(engines, **keys):
    env = {
        "FAKE_ENGINE": json.dumps({"ttft_s": 0.04}),
        "TEST_MARK": engines.mark,
        "KEY": "${HF_TOKEN}",
    }
    return study_with({"kind": "docker", "model_cache": "./cache"}, env=env, **keys)


def test_a_container_is_measured_recorded_and_removed(docker, engines):
    report = inferdyno.run(docker_study(engines), "run")
    launch = report.deployments[0].launch
    assert (report.ok, launch.stopped_cleanly, list(docker.iterdir())) == (True, True, [])
    assert (launch.placement.image_digest, launch.weights[0].revision) == (
        "sha256:digest",
        "f" * 40,
    )
    assert "token [redacted]" in all_text_in("run") and "planted-token" not in all_text_in("run")


def test_a_saved_token_reaches_the_container_by_the_environment(docker, engines, monkeypatch):
    Path("token").write_text("saved-token\n")
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setenv("HF_TOKEN_PATH", "token")
    study, seen = study_with("docker", env={"FAKE_ENGINE": "{}", "TEST_MARK": engines.mark}), []
    inferdyno.run(study, "run", on_progress=lambda _: seen.append(all_text_in(docker)))
    assert "token [redacted]" in all_text_in("run") and "--env=HF_TOKEN" in "".join(seen)
    assert "saved-token" not in all_text_in("run") + "".join(seen)


@pytest.mark.parametrize(
    "flags",
    [["-e", "KEY="], ["--env", "KEY="], ["--env=KEY="], ["-eKEY="], ["-e=KEY="], ["-ite", "KEY="]],
)
def test_a_key_in_dockers_flags_is_neither_in_its_command_nor_stored(flags):
    *first, last = flags
    given = [*first, f"{last}planted=1", "-e", "PLAIN=kept"]
    study = study_with({"kind": "docker", "docker_args": given})
    assert f" {' '.join(flags)[:-1]} -e PLAIN=kept " in inferdyno.render(study)["a"]
    assert "planted" not in repr(
        for_storing(load_study(study, on_this_machine=False).deployments["a"])
    )


def test_a_key_in_dockers_flags_reaches_the_container_by_the_environment(docker, engines):
    target = {"kind": "docker", "docker_args": ["--env=HF_TOKEN=planted-flag"]}
    env = {"FAKE_ENGINE": "{}", "TEST_MARK": engines.mark, "INDEX": "http://me:planted@index"}
    received, commands = set(), set()

    def look(_):
        commands.add(all_text_in(docker))
        received.update(each.environ()["HF_TOKEN"] for each in engines.processes())

    inferdyno.run(study_with(target, env=env), "run", on_progress=look)
    assert received == {"planted-flag"} and "--env=INDEX" in "".join(commands)
    assert "planted" not in all_text_in("run") + "".join(commands)


def test_the_container_of_a_killed_run_is_found(docker, engines):
    with subprocess.Popen(
        [*COMMAND, "run", docker_study(engines, requests=10**5), "--out", "run"]
    ) as run:
        wait_until(lambda: stored_samples("run"))
        run.kill()
    assert "planted-token" not in all_text_in(docker)
    copied = re.findall(r"--label=(\S+)", inferdyno.render("study.yaml")["a"])
    (docker / "theirs").write_text(json.dumps({"labels": copied}))
    assert [each.removed for each in inferdyno.cleanup(docker=True)] == [False]
    assert [each.removed for each in inferdyno.cleanup("study.yaml")] == [True]
    assert list(docker.iterdir()) == [docker / "theirs"]


def saturating():
    """Throughput grows up to 8 requests, and then only latency does."""
    return {"vllm": deployment({1: 100, 4: 150, 8: 300, 16: 700, 32: 1500})}


def test_a_wall_or_a_target_gives_a_cap_and_an_autoscaler():
    by_wall = inferdyno.autoscale(write_run("run", saturating()), max_replicas=6)
    assert (by_wall.settings, by_wall.advice.e2e_p95_ms) == ({"max_sequences": 8}, 400)
    in_flight, latency = (each["metadata"] for each in by_wall.keda["spec"]["triggers"])
    assert (in_flight["threshold"], latency["threshold"]) == ("6", "0.4")
    assert "vllm:e2e_request_latency_seconds_bucket" in latency["query"]
    assert yaml.safe_load(cli("autoscale", "run", "--max-replicas", 6).stdout) == by_wall.keda
    assert inferdyno.autoscale("run", slo={"ttft_p95": "200ms"}).advice.max_concurrency == 4


def test_rays_own_model_takes_the_autoscaling_settings():
    schema = pytest.importorskip("ray.serve.schema")
    settings = inferdyno.autoscale(write_run("run", saturating())).ray_serve
    assert schema.DeploymentSchema(name="llm", **settings).max_ongoing_requests == 8
    assert settings["autoscaling_config"].keys() <= schema.AutoscalingConfig.model_fields.keys()


def test_with_no_wall_and_no_target_there_is_no_advice():
    done = cli("autoscale", write_run("run", {"a": deployment({1: 100, 4: 100})}))
    assert (done.returncode, "sweep higher" in done.stderr) == (2, True)


def test_with_targets_that_no_load_meets_it_says_so():
    with pytest.raises(InputError, match="no load on vllm meets the targets"):
        inferdyno.autoscale(write_run("run", saturating()), "vllm", slo={"ttft_p95": "1ms"})


def test_a_workload_that_misses_the_targets_is_not_sized_by_a_lighter_one():
    heavy = {"vllm": deployment({1: 900}, input_tokens=9000)}
    run = add_workload(write_run("run", saturating()), "long", heavy)
    with pytest.raises(InputError, match="no load on vllm meets the targets for long"):
        inferdyno.autoscale(run, "vllm", slo={"ttft_p95": "200ms"})


def test_requests_that_each_rank_lists_count_once():
    [in_flight, _] = inferdyno.autoscale(write_run("run", saturating())).keda["spec"]["triggers"]
    once = "sum(max without (tp_rank, pp_rank, moe_ep_rank, priority) (vllm:num_requests_"
    assert in_flight["metadata"]["query"].count(once) == 2


def test_the_queries_select_no_other_deployments_pods():
    [in_flight, _] = inferdyno.autoscale(write_run("run", saturating())).keda["spec"]["triggers"]
    pods = re.search(r'pod=~"(.*?)"', in_flight["metadata"]["query"])[1]
    assert re.fullmatch(pods, "vllm-5d8f7c9b64-x2k4q")
    assert not re.fullmatch(pods, "vllm-opt-5d8f7c9b64-x2k4q")
