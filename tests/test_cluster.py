"""The cluster targets, against a real control plane and the user's real kubectl."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml
from kube.control_plane import CONTEXT, IS_INSTALLED, control_plane
from kube.kubelet import DIGEST, kubelet_of
from kube.site import KINDS, site_in
from support import TESTS, all_text_in, cli, stored_samples, verdicts, wait_until

import inferdyno
from inferdyno.targets.cluster.kubectl import Kubectl

pytestmark = pytest.mark.skipif(not IS_INSTALLED, reason="needs etcd and Kubernetes's programs")
TOKEN = "planted-hub-token"
SMI = "0, GPU-1, 580.1, 46068, 350.00, 83, 40000, 300.5, 2520, 61, 0x0000000000000004, NVIDIA L40S"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    programs = tmp_path_factory.mktemp("programs")
    scripts = {
        "vllm": f'exec "{sys.executable}" "{TESTS}/servers/paced.py" "$@"',
        "nvidia-smi": f"while echo '{SMI}'; do sleep 0.1; done",
    }
    for name, script in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    with control_plane(tmp_path_factory.mktemp("cluster")) as plane:
        if data := os.environ.get("INFERDYNO_TEST_DATA"):
            plane.add_ray_services(Path(data))
        with kubelet_of(plane, programs) as plane.kubelet:
            yield plane


@pytest.fixture
def site(cluster, monkeypatch):
    with site_in(cluster, monkeypatch) as own:
        yield own


@pytest.mark.parametrize("example", ["gemma4-eks", "gemma3-gke-tpu"])
def test_an_examples_manifests_pass_a_strict_dry_run(cluster, public_data, example):
    cluster.kubectl("create", "namespace", "bench", check=False)
    manifests = cli("render", TESTS.parent / f"examples/{example}.yaml").stdout
    arguments = ["create", "--dry-run=server", "--validate=strict", "-f", "-"]
    done = cluster.kubectl(*arguments, sent=manifests)
    assert (len(done.stdout.splitlines()), done.stderr) == (manifests.count("\nkind: "), "")
    misspelt = manifests.replace("enableServiceLinks", "enableServiceLink")
    assert "unknown field" in cluster.kubectl(*arguments, sent=misspelt, check=False).stderr


def test_a_study_is_measured_from_a_pod_and_leaves_nothing(site, cluster):
    site.kubectl("create", "secret", "generic", "hub", f"--from-literal=token={TOKEN}")
    Path("prompts.txt").write_text("first prompt\nsecond prompt\n")
    study = site.study(
        {"secrets": {"HF_TOKEN": "hub/token"}},
        {"counts": 1, "log": "costs $$5 $(PATH)", "loading_s": 1, "ttft_s": 0.2},
        requests=12,
        workloads={"own": {"prompts": "prompts.txt", "output_tokens": 8}},
        client={"workers": 2},
    )
    rendered, applied = list(yaml.safe_load_all(inferdyno.render(study)["l40s"])), []

    def note_what_is_applied(status):
        if status.activity == "probing" and not applied:
            applied.extend(site.objects("jobs,services,networkpolicies,deployments"))

    report = inferdyno.run(study, "run", on_progress=note_what_is_applied)
    [cell], launch = report.cells, report.deployments[0].launch
    assert report.ok and site.objects() == [] and launch.stopped_cleanly
    assert 200 <= cell.ttft_ms.p50 < 400 and cell.client.workers == 2
    assert {verdicts(cell)[name] for name in ("client_near", "counts_agree", "gpus_match")} == {
        "pass"
    }
    assert (cell.gpus[0].power_w, cell.gpus[0].throttled) == (300.5, {"power_cap": 1})
    place = launch.placement
    assert (place.node, place.instance_type, place.image_digest) == (
        "gpu-node",
        "g6e.2xlarge",
        DIGEST,
    )
    assert place.client == "a pod on cpu-node" and launch.url.endswith(":8000")
    assert any("measuring.worker" in each[-1] for each in cluster.kubelet.execs)
    assert list(cluster.folder.glob("*/inferdyno-*/files/**/prompts.txt"))
    assert "costs $$5 $(PATH)" in all_text_in("run/logs") and "a pod on cpu-node" in all_text_in(
        "run"
    )
    assert TOKEN not in json.dumps(applied) + all_text_in("run")

    job_uid = applied[0]["metadata"]["uid"]
    del rendered[0]["spec"]["activeDeadlineSeconds"]  # It has been put off since.
    rendered = json.loads(
        json.dumps(rendered).replace("00000000-0000-0000-0000-000000000000", job_uid)
    )
    assert is_within(rendered, applied)


def is_within(part, whole):
    """The API server adds defaults, and spells quantities its own way."""
    if isinstance(part, dict):
        return all(
            key == "resources" or is_within(value, whole.get(key)) for key, value in part.items()
        )
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(is_within, part, whole, strict=True))
    return part == whole


def test_a_rayservice_and_a_load_from_here(site, public_data):
    report = inferdyno.run(site.study({"kind": "rayservice", "load": "here"}), "run")
    assert (report.deployments[0].error, report.cells[0].requests.ok) == (None, 4)
    assert verdicts(report.cells[0])["client_near"] == "warn"
    assert site.objects(f"{KINDS},rayservices") == []


def test_a_rayservice_that_cannot_deploy_says_why(site, cluster, public_data, monkeypatch):
    failed = {"status": "DEPLOY_FAILED", "message": "No available memory for the cache blocks"}
    monkeypatch.setattr(cluster.kubelet, "ray_status", failed)
    report = inferdyno.run(site.study({"kind": "rayservice"}), "run")
    assert "No available memory" in report.deployments[0].error
    assert site.objects(f"{KINDS},rayservices") == []


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"behaviour": {"exit_at_start": True}}, "bad magic"),
        (
            {"behaviour": {"die_at_request": 6, "prints_requests": True}, "requests": 50},
            "with prompt {[redacted]\n  | CUDA error: out of memory",
        ),
        ({"target": {"image": "org/missing:1.0"}}, "ErrImagePull: org/missing:1.0: not found"),
    ],
)
def test_an_engine_that_fails_is_explained_and_removed(site, changes, told):
    report = inferdyno.run(site.study(**changes), "run")
    assert (told in report.deployments[0].error, site.objects()) == (True, [])


def test_a_load_pod_with_too_old_a_python_is_refused(site, monkeypatch):
    monkeypatch.setattr("inferdyno.targets.cluster.outpost._OLDEST_PYTHON", (4, 0))
    error = inferdyno.run(site.study(), "run").deployments[0].error
    assert ("and the load needs 4.0" in error, site.objects()) == (True, [])


def test_a_known_key_is_masked_in_the_manifests_the_target_and_a_refusal(site, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    study = site.study({"patch": {"load": {"spec": {"restartPolicy": TOKEN}}}})
    assert "[redacted]" in inferdyno.run(study, "run").deployments[0].error
    assert TOKEN not in all_text_in("run")


def test_a_pod_that_stays_pending_says_why_until_its_time_is_up(site):
    too_big = {"hardware": {"instance": "aws/p5.48xlarge"}, "start_timeout": "10s"}
    done = cli("run", site.study(deployment=too_big), "--out", "run")
    assert "didn't match Pod's node affinity/selector" in done.stderr
    assert "not ready within 10 s" in done.stdout and "Unschedulable" in done.stdout
    assert (done.returncode, site.objects()) == (1, [])


def test_an_interrupt_removes_everything_and_keeps_the_samples(site):
    process = site.start_measuring()
    process.send_signal(signal.SIGTERM)
    assert (process.wait(120), site.objects()) == (130, [])
    assert len(stored_samples("run")) > 3 and "started with" in all_text_in("run/logs")


@pytest.mark.parametrize(
    ("evicted", "told"), [(False, "`kubectl exec` was cut off"), (True, "deleted or evicted")]
)
def test_losing_the_load_fails_only_its_deployment(site, evicted, told):
    process = site.start_measuring()
    workers = []
    for child in psutil.Process(process.pid).children():
        with suppress(psutil.NoSuchProcess):
            workers += [child] * ("measuring.worker" in " ".join(child.cmdline()))
    if evicted:
        site.kubectl("delete", "pod", "--selector=inferdyno/role=load", "--wait=false")
    with suppress(psutil.NoSuchProcess):
        workers[0].kill()
    assert (process.wait(120), site.objects()) == (1, [])
    assert told in inferdyno.report("run").deployments[0].error and Path("run/report.html").exists()


def test_the_cluster_itself_removes_a_run_that_has_gone_silent_and_no_other(site):
    process = site.start_measuring(target={"deadline": "8s"})
    wait_until(lambda: site.objects("jobs")[0]["spec"]["activeDeadlineSeconds"] > 8 + 10)
    assert process.poll() is None and len(site.objects("deployments")) == 1
    process.kill()
    wait_until(lambda: site.objects() == [], 120)


def test_what_a_killed_run_left_is_found_and_nothing_else_is_touched(site):
    site.kubectl("create", "service", "clusterip", "theirs", "--tcp=80")
    site.start_measuring().kill()
    listed = cli("cleanup", "--context", CONTEXT, "--namespace", site.name).stdout
    assert listed.count("Found") == 4 and len(site.objects("pods")) == 2
    assert cli("cleanup", "study.yaml").stdout.count("Removed") == 4
    assert [each["metadata"]["name"] for each in site.objects()] == ["theirs"]


def test_a_users_copy_of_a_rendered_job_or_deployment_is_left_alone(site):
    job, *_, copy = yaml.safe_load_all(inferdyno.render(site.study())["l40s"])
    site.kubectl("create", "-f", "-", sent=json.dumps(job))
    del copy["metadata"]["ownerReferences"]
    copy["metadata"]["name"], copy["spec"]["replicas"] = "production", 0
    site.kubectl("create", "-f", "-", sent=json.dumps(copy))
    assert inferdyno.cleanup("study.yaml") == [] and len(site.objects("jobs,deployments")) == 2


def test_cleanup_needs_neither_every_right_nor_the_studys_files(site, cluster, monkeypatch):
    job = next(yaml.safe_load_all(inferdyno.render(site.study())["l40s"]))
    Kubectl(CONTEXT, site.name).create(job)
    site.study(workloads={"own": {"prompts": "gone.txt"}})
    config = json.loads(cluster.config.read_text())
    config["users"][0]["user"]["as"] = "ann"
    Path("config").write_text(json.dumps(config))
    site.kubectl("create", "role", "jobs", "--verb=get,list,delete", "--resource=jobs")
    site.kubectl("create", "rolebinding", "jobs", "--role=jobs", "--user=ann")
    with monkeypatch.context() as as_ann:
        as_ann.setenv("KUBECONFIG", str(Path("config").absolute()))
        done = cli("cleanup", "study.yaml")
        assert cli("cleanup", "--context", CONTEXT).returncode == 1
    assert (done.returncode, done.stdout.count("Removed: Job"), site.objects("jobs")) == (0, 1, [])
    assert "no Deployment was looked for" in done.stderr


def test_running_again_removes_what_a_killed_run_left(site):
    site.start_measuring().kill()
    assert inferdyno.run(site.study(), "run").ok and site.objects() == []


def test_an_object_of_the_same_name_is_left_alone(site):
    study = site.study()
    name = next(yaml.safe_load_all(inferdyno.render(study)["l40s"]))["metadata"]["name"]
    site.kubectl("create", "service", "clusterip", name, "--tcp=80")
    before = site.objects()
    assert "is there already" in inferdyno.run(study, "run").deployments[0].error
    assert inferdyno.cleanup(study) == [] and site.objects() == before


def test_an_object_that_was_replaced_under_its_name_is_not_deleted(site):
    process = site.start_measuring()
    name = site.objects("services")[0]["metadata"]["name"]
    site.kubectl("delete", "service", name)
    site.kubectl("create", "service", "clusterip", name, "--tcp=80")
    process.terminate()
    assert (process.wait(120), [each["kind"] for each in site.objects()]) == (130, ["Service"])


def test_only_a_context_that_is_named_and_known_is_used(site):
    for context, cause in ((None, "never assumed"), ("benhc", "did you mean 'bench'")):
        done = cli("run", site.study({"context": context}))
        assert (done.returncode, cause in done.stderr) == (2, True)
    assert "never assumed" in cli("cleanup", site.study({"context": None})).stderr
