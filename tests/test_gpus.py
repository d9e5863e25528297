"""Which GPUs a deployment gets, and what is recorded of them. The driver here is a stand-in."""

import json
from pathlib import Path

import pynvml
import pytest
from pytest import approx
from servers.gpus import H100, Card, Exporter
from support import reason, verdicts

import inferdyno
from inferdyno import Deployment, Hardware, Study, Sweep, Workload
from inferdyno.catalog.accelerators import is_of_kind
from inferdyno.evidence.dcgm import DcgmGpus
from inferdyno.evidence.nvml import NvmlGpus, local_gpus, processes_on
from inferdyno.metrics.gpus import gpu_figures
from inferdyno.records import GpuReading

L40S = "NVIDIA L40S"
QUICKLY = {"loads": {"requests": 8, "warmup": 0}, "client": {"sample_every": "50ms"}}


def on(engines, behaviour=None, **hardware):
    return engines.deployment(ttft_s=0.08, **behaviour or {}) | {"hardware": hardware}


def run(engines, deployments, on_progress=None, **changes):
    study = engines.study(deployments, **QUICKLY | changes)
    return inferdyno.run(study, "run", on_progress=on_progress)


def given(report):
    return {d.name: [gpu.index for gpu in d.launches[0].gpus] for d in report.deployments}


def test_each_gets_the_gpus_that_it_asks_for(engines, driver, monkeypatch):
    driver([Card(), Card(strangers={1: 30_000}), Card(), Card(), Card(L40S), Card()])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2,GPU-3333,4")
    deployments = {
        "two": on(engines, accelerator="h100-sxm", accelerators=2),
        "kind": on(engines, accelerator="L40S"),
        "named": on(engines, gpus=[3]),
        "cpu": engines.deployment() | {"settings": {"device": "cpu"}},
    }
    report = run(engines, deployments)
    assert report.ok and given(report) == {"two": [2, 3], "kind": [4], "named": [3], "cpu": []}
    two, _, _, cpu = (each.launches[0] for each in report.deployments)
    assert "on GPUs 2,3\n" in Path("run", two.log.path).read_text()
    assert "on GPUs \n" in Path("run", cpu.log.path).read_text()
    assert "--split-mode" in two.command
    assert (two.gpus[0].name, two.gpus[0].driver, two.gpus[0].power_limit_w) == (
        H100,
        "620.70",
        700,
    )

    cell = report.cells[0]
    assert cell.joules_per_output_token == approx(600 / cell.output_tokens_per_s)
    assert [verdicts(cell)[f"gpus_{n}"] for n in ("match", "unshared", "unthrottled")] == [
        "pass"
    ] * 3
    assert (report.cells[3].gpus, report.cells[3].joules_per_output_token) == ([], None)
    assert f"2 x {H100}" in Path("run/report.html").read_text()
    assert inferdyno.report("run") == report


@pytest.mark.parametrize(
    ("cards", "changes", "message"),
    [
        ([], {"settings": {"device": "cuda"}}, "this machine offers no NVIDIA GPU"),
        ([Card()], {"hardware": {"accelerators": 4}}, "it needs 4 x GPU"),
        ([Card()], {"settings": {"tensor_parallel": 2}}, "it needs 2 x GPU"),
        ([Card(L40S)], {"hardware": {"accelerator": "l4"}}, "offers 0: NVIDIA L40S"),
        ([Card()], {"hardware": {"gpus": 3}}, "GPU 3, and this machine offers 0"),
        ([Card(), Card(L40S)], {}, "say which `accelerator` or `gpus`"),
        ([Card(), Card()], {"hardware": {"gpus": [0, 1], "accelerators": 1}}, "`gpus` names 2"),
        ([Card()], {"hardware": {"gpus": 0}, "settings": {"device": "cpu"}}, "its device is cpu"),
        ([Card()], {"env": {"CUDA_VISIBLE_DEVICES": "0"}}, "name the GPUs as hardware.gpus"),
        ([Card()], {"args": ["-dp", "2"]}, "how many GPUs that takes in all"),
        ([Card()], {"args": ["-tp", "2"]}, "write settings.tensor_parallel"),
    ],
)
def test_what_the_machine_cannot_give_is_refused_at_once(engines, driver, cards, changes, message):
    driver(cards)
    with pytest.raises(inferdyno.InputError, match=message):
        inferdyno.load_study(engines.study({"a": engines.deployment() | changes}))


def test_fewer_busy_gpus_than_claimed_fails(engines, driver):
    driver([Card(), Card(used=False)])
    [cell] = run(engines, {"a": on(engines, accelerators=2)}).cells
    assert not cell.eligible
    assert reason(cell, "gpus_match") == f"1 of 2 GPUs were busy ({H100}), and 2 claimed"


def test_an_engine_that_leaves_an_unclaimed_gpu_idle_is_given_no_energy(engines, driver):
    driver([Card(used=False)])
    [cell] = run(engines, {"a": on(engines)}).cells
    assert (verdicts(cell)["gpus_match"], cell.joules_per_output_token) == ("warn", None)


@pytest.mark.parametrize("id_offset", [0, 10**7], ids=["on the host", "in a container"])
@pytest.mark.parametrize(("mib", "verdict"), [(20_000, "fail"), (300, "warn")])
def test_a_stranger_that_arrives_on_the_gpu(engines, driver, id_offset, mib, verdict):
    card = Card()
    driver([card], id_offset)

    def arrive(status):
        if status.activity.endswith("c=2"):
            card.strangers[1] = mib

    loads = {"concurrency": [1, 2], "requests": 2, "warmup": 0}
    alone, shared = run(engines, {"a": on(engines)}, arrive, loads=loads).cells
    assert [verdicts(each)["gpus_unshared"] for each in (alone, shared)] == ["pass", verdict]
    assert f"holding {mib:,} MiB" in reason(shared, "gpus_unshared")


def test_a_stranger_that_was_there_first_is_announced(engines, driver):
    driver([Card(strangers={1: 20_000})], id_offset=10**7)
    statuses = []
    [cell] = run(engines, {"a": on(engines)}, statuses.append).cells
    assert verdicts(cell)["gpus_unshared"] == "fail"
    assert [s.notice for s in statuses if s.notice] == ["other processes are already on its GPU 0"]


@pytest.mark.parametrize(("bits", "verdict"), [(0x4, "pass"), (0x44, "warn")])
def test_heat_is_a_fault_and_the_power_cap_is_not(engines, driver, bits, verdict):
    driver([Card(throttle_bits=bits)])
    [cell] = run(engines, {"a": on(engines)}).cells
    assert verdicts(cell)["gpus_unthrottled"] == verdict
    assert cell.gpus[0].throttled["power_cap"] == 1


def test_what_a_card_does_not_report_is_unproved_and_not_zero(engines, driver):
    missing = "PowerUsage TotalEnergyConsumption UtilizationRates ComputeRunningProcesses"
    reasons = "CurrentClocksThrottleReasons", "CurrentClocksEventReasons"
    driver([Card(unsupported=(*missing.split(), *reasons))])
    [cell] = run(engines, {"a": on(engines, accelerators=1)}).cells
    assert {v for name, v in verdicts(cell).items() if name.startswith("gpus")} == {"unproved"}
    assert (cell.eligible, cell.joules_per_output_token) == (True, None)


def test_memory_is_as_nvidia_smi_counts_it_and_dropped_functions_have_successors(
    driver, monkeypatch
):
    driver([Card(throttle_bits=0x40, unsupported=("Temperature",))])
    monkeypatch.delattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons")
    [read] = NvmlGpus(local_gpus()).read("during")
    assert (read.memory_mib, read.temperature_c, read.throttled) == (70_000, 60, ("thermal",))


def test_what_pynvml_raises_beside_its_own_error_ends_no_run(driver, monkeypatch):
    def missing(handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)

    driver([Card()])
    too_new, garbled = pynvml.throwOnVersionMismatch(missing), lambda handle: b"\xf8"
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", too_new)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUUID", pynvml.convertStrBytes(garbled))
    assert (processes_on(0), local_gpus()[0].uuid) == (None, None)


def test_energy_comes_from_the_counter_which_misses_no_burst():
    readings = [
        GpuReading(index=0, moment="before", at_us=-9_000_000, energy_j=1),
        *(
            GpuReading(index=0, at_us=s * 10**6, power_w=100, energy_j=1000 + 400 * s)
            for s in (1, 2)
        ),
        GpuReading(index=0, moment="after", at_us=3_000_000, energy_j=2200),
    ]
    assert gpu_figures([readings], 1)[0].power_w == approx(400)
    assert gpu_figures([readings[:3]], 1)[0].power_w == 100


def test_one_stir_of_an_idle_gpu_is_not_work_but_it_is_at_a_low_rate():
    readings = [GpuReading(index=0, utilization=0.3 * (n == 0)) for n in range(20)]
    assert [gpu_figures([readings], share)[0].busy for share in (1, 0.05)] == [False, True]


@pytest.mark.parametrize(
    ("kind", "fits", "does_not"),
    [
        ("h100-sxm", H100, "NVIDIA H100 PCIe"),
        ("A100 80GB", "NVIDIA A100-SXM4-80GB", "NVIDIA A100-SXM4-40GB"),
        ("rtx4090", "NVIDIA GeForce RTX 4090", "NVIDIA GeForce RTX 5090"),
        ("rtx-6000-ada", "NVIDIA RTX 6000 Ada Generation", "Quadro RTX 6000"),
        ("h200-sxm5", "NVIDIA H200", "NVIDIA GH200 480GB"),
        ("nvidia-t4", "Tesla T4", "NVIDIA T400"),
    ],
)
def test_a_kind_of_card_is_told_from_its_neighbour(kind, fits, does_not):
    assert (is_of_kind(fits, kind), is_of_kind(does_not, kind)) == (True, False)


def test_data_parallelism_is_not_taken_for_tensor_parallelism(engines, driver):
    driver([Card(), Card()])
    deployment = on(engines, accelerators=2) | {"args": "--data-parallel-size 2"}
    [loaded] = inferdyno.load_study(engines.study({"a": deployment})).deployments.values()
    assert (loaded.args, loaded.settings.tensor_parallel) == (("--data-parallel-size", "2"), None)


def test_side_by_side_shares_no_gpu_and_waits_for_one_that_is_taken(engines, driver):
    driver([Card(), Card()])
    deployments = {
        "a": on(engines, {"loading_s": 0.5}),
        "both": on(engines, accelerators=2),
        "b": on(engines, {"loading_s": 0.5}),
        "cpu": engines.deployment() | {"settings": {"device": "cpu"}},
    }
    together = set()
    report = run(engines, deployments, lambda s: together.add(tuple(s.running)), side_by_side=True)
    assert report.ok and given(report) == {"a": [0], "both": [0, 1], "b": [1], "cpu": []}
    assert {each for each in together if len(each) > 1} == {("a", "b")}
    crowded = {cell.deployment for cell in report.cells if "host_unshared" in verdicts(cell)}
    assert crowded == {"a", "b"}
    assert inferdyno.verify("run").ok and engines.processes() == []


def test_an_error_ends_all_that_run_side_by_side_and_they_resume(engines, driver):
    driver([Card(), Card()])
    deployments = {"a": on(engines), "b": on(engines, {"loading_s": 2})}

    def fail(status):
        if status.deployment == "a" and status.requests_done:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run(engines, deployments, fail, side_by_side=True)
    assert engines.processes() == []
    stored = json.loads(Path("run/manifest.json").read_text())["deployments"]
    assert [each["cells_left"] for each in stored.values()] == [1, 1]
    assert run(engines, deployments, side_by_side=True).ok


def test_a_budget_counts_all_that_run_side_by_side(engines, driver):
    driver([Card(), Card()])
    stuck = on(engines, {"loading_s": 600}) | {"price": {"usd_per_hour": 3600}}
    report = run(engines, {"a": stuck, "b": stuck}, side_by_side=True, budget={"usd": 2})
    assert ["the budget of $2 ran out" in each.error for each in report.deployments] == [True] * 2


@pytest.mark.parametrize(
    ("busy", "hardware", "verdict", "watts"),
    [
        ([80, 80, 0], {"accelerators": 2}, "pass", 1000),
        ([80, 0, 0], {"accelerators": 2}, "fail", None),
        ([80, 80, 80], {"accelerators": 2}, "warn", None),
        ([80, 80, 40], {"gpus": (2,)}, "pass", 300),
        ([80, 0], {}, "warn", None),
        ([80], {"accelerator": "l40s"}, "fail", 500),
    ],
)
def test_a_remote_hosts_gpus_through_dcgm(serve, in_background, busy, hardware, verdict, watts):
    hardware = Hardware(dcgm=in_background(Exporter(busy)).url, **hardware)
    study = Study(
        workloads={"w": Workload(output_tokens=2)},
        loads=(Sweep(requests=(4,), warmup=0),),
        client=inferdyno.Client(sample_every=0.05),
        deployments={"a": Deployment(url=serve(ttft_s=0.1).url, hardware=hardware)},
    )
    [cell] = inferdyno.run(study).cells
    assert (verdicts(cell)["gpus_match"], verdicts(cell)["gpus_unshared"]) == (verdict, "unproved")
    assert cell.joules_per_output_token == (watts and approx(watts / cell.output_tokens_per_s))
    assert cell.gpus[0].memory_mib is None


def test_an_exporter_with_the_newer_names_and_units(in_background):
    source = DcgmGpus(in_background(Exporter([80], renamed=True)).url, ())
    assert (source.gpus[0].name, source.gpus[0].driver) == (H100, "620.70")
    assert source.read("before") == []
    assert source.read("during") == [
        GpuReading(
            index=0, utilization=0.8, memory_mib=70_000, power_w=500, clock_mhz=1980,
            temperature_c=60,
        )
    ]  # fmt: skip


def test_an_exporter_that_has_not_refreshed_proves_nothing(serve, in_background):
    exporter, server = in_background(Exporter([0], stale=True)), serve(ttft_s=0.1)
    options = {"requests": 4, "output_tokens": 2, "sample_every": 0.05}
    [cell] = inferdyno.bench(server.url, dcgm=exporter.url, gpus=0, **options).cells
    assert (verdicts(cell)["gpus_match"], cell.joules_per_output_token) == ("unproved", None)
    with pytest.raises(inferdyno.InputError, match="gives no GPU 5"):
        inferdyno.bench(server.url, dcgm=exporter.url, gpus=5)
    with pytest.raises(inferdyno.InputError, match="gives no GPU's metrics"):
        inferdyno.bench(server.url, dcgm=server.url)
