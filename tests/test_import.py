"""Published tables, and other tools' results."""

import json
import random
from contextlib import suppress
from pathlib import Path

import pytest
from made_up import deployment, write_run
from support import TESTS, all_text_in, cli, strict_json

import inferdyno
from inferdyno import InputError

PUBLISHED = TESTS.parent / "examples/published"
VLLM = {
    "model_id": "m", "num_prompts": 8, "completed": 8, "request_rate": "inf", "max_concurrency": 1,
    "duration": 2, "total_input_tokens": 1021, "total_output_tokens": 88, "median_ttft_ms": 90,
    "p99_ttft_ms": 150, "mean_tpot_ms": 10,
}  # fmt: skip


def table(text, **options):
    Path("table.csv").write_text(text, newline="")
    return inferdyno.import_runs("table.csv", "out", **options)


def written(name, **changes):
    Path(name).write_text(json.dumps(VLLM | changes))
    return name


def test_the_gemma_benchmark_is_reproduced_from_instance_prices():
    assert cli("import", PUBLISHED / "gemma4-eks.csv", "--out", "run").returncode == 0
    advice = inferdyno.report("run").recommendation
    assert {s.deployment: round(s.tokens_per_s_per_usd_an_hour, 1) for s in advice.standings} == {
        "h100-tp4": 61.7, "h100-base": 118.2, "h100-opt": 117.3, "l40s-qat": 112.6,
        "l40s-opt": 101.3, "l40s-base": 65.7,
    }  # fmt: skip
    _, leader, h100, l40s = advice.picks
    assert [each.deployment for each in (leader, h100, l40s)] == [
        "h100-tp4",
        "h100-base",
        "l40s-qat",
    ]
    assert [round(leader.margins[n].value, 2) for n in ("h100-base", "l40s-qat")] == [2.09, 4.23]
    assert (h100.tied_with, "unverified" in l40s.caveats[0]) == (["h100-opt"], True)
    shown = cli("report", "run").stdout
    assert "allows at most 385 tokens/s, and not 512" in shown and "none of the checks" in shown
    assert cli("verify", "run").returncode == 0


def test_a_saturated_server_has_a_frontier_of_two_and_one_token_no_tpot():
    report = inferdyno.import_runs(PUBLISHED / "rtx5090-prefill.csv", "run")
    for frontier in (report.groups[0].frontier, *report.frontiers):
        assert [mark.load for mark in frontier.marks if mark.efficient] == ["c=1", "c=2"]
    assert {each.tpot_ms for each in report.cells} == {None}
    assert "run_8pl8xnDbAwa8IvHO" in Path("run/report.html").read_text()


def test_the_gpu_clouds_cost_what_their_article_says():
    done = cli("import", PUBLISHED / "gpu-clouds.csv", "--out", "run", "--json")
    cells = strict_json(done.stdout)["cells"]
    assert [round(c["usd_per_million_output_tokens"], 2) for c in cells] == [7.06, 6.22, 2.16, 0.93]
    assert (cells[0]["source"], cells[0]["ttft_ms"], cells[0]["output_tokens"]) == (
        "imported",
        None,
        None,
    )


@pytest.mark.parametrize(
    ("file", "load", "ok", "failed", "tokens_per_s", "ttft", "tpot", "e2e"),
    [
        ("vllm-0.32.0.full.json", "c=4", 16, 0, 302.07, 6.814, 13.224, 417.16),
        ("vllm-rs-0.36.0.full.json", "c=4", 16, 0, 307.02, 102.47, 9.99, 413.36),
        ("vllm_0.8.5_appended_runs.json", "16/s", 200, 0, 1506.5, 41.875, 22.032, None),
        ("sglang-1.0.1.full.jsonl", "c=4", 16, 0, 303.47, 105.0, 10.019, 416.73),
        ("sglang_llama33_70b_h200_online.jsonl", "1/s", 300, None, 537.41, 85.745, None, 7819),
        ("aiperf-0.13.0.summary.json", "c=4", 16, 0, 303.95, 102.85, 10.0, 413),
        ("aiperf-0.13.0.requests.jsonl", "c=4", 16, 0, 303.95, 102.85, 10.0, 413),
        ("aiperf_2025_early.json", "c=100", 89, 11, 2320.7, 2369.3, 27.615, 9097.3),
        ("aiperf_qwen_c1_records.jsonl", "c=1", 10, 0, 50.78, 31.43, 18.15, 3644),
        ("guidellm-0.8.1.full.json", "c=4", 16, 0, 301.37, 103, 10.012, 413),
        ("guidellm_older.json", "10/s constant", 586, 0, 1249.9, 1005.8, 10.425, 2330.4),
        ("inference-perf-0.7.0.summary.json", "c=?", 6, 0, 96.411, 110.51, 9.9367, 259.47),
    ],
)
def test_each_tools_figures_are_mapped_by_formula(
    public_data, file, load, ok, failed, tokens_per_s, ttft, tpot, e2e
):
    report = inferdyno.import_runs(public_data / "results" / file, "run")
    cell = report.cells[0]
    assert (cell.cell.load.label, cell.requests.ok, cell.requests.failed) == (load, ok, failed)
    medians = [each.p50 if each else 0 for each in (cell.ttft_ms, cell.tpot_ms, cell.e2e_ms)]
    expected = [tokens_per_s, ttft, tpot or 0, e2e or 0]
    assert [cell.output_tokens_per_s, *medians] == pytest.approx(expected, rel=0.005)
    assert (report.ok, cell.source) == (not failed, "imported")


def test_five_tools_on_one_server_are_ranked_together(public_data):
    names = ["vllm-0*", "vllm-rs*", "sglang-1*", "aiperf-*summary*", "guidellm-0*"]
    files = [next((public_data / "results").glob(name)) for name in names]
    report = inferdyno.import_runs(files, "run", usd_per_hour=3)
    assert len(report.recommendation.deployments) == 5
    [flattered] = [c for c in report.recommendation.caveats if "chunk with no token" in c]
    assert flattered.endswith(": vllm-0.32.0.full.")
    assert not inferdyno.report("run", slo={"ttft_p95": "50ms"}).recommendation.deployments
    assert report.cells[0].ttft_ms.p95 and " the the" not in all_text_in("run")


def test_a_file_of_several_runs_gives_sweeps_and_repeats(public_data):
    sweeps = inferdyno.import_runs(next(public_data.glob("results/sglang_*")), "a").curves
    assert [len(each.points) for each in sweeps] == [5, 2]
    twice = inferdyno.import_runs(next(public_data.glob("results/vllm_*")), "b").deployments
    assert [each.hardware for each in twice] == ["1 × h100-pcie"] * 2


def test_no_damage_to_a_result_gives_a_traceback(public_data):
    rng = random.Random(0)

    def damage(value):
        if not (isinstance(value, dict | list) and value) or rng.random() < 0.05:
            return rng.choice([None, "x", [], {}, [[1], 2], -1, 0, 1e300, float("nan"), True])
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = damage(value[key])
        return value

    imported = 0
    for path in sorted(public_data.glob("results/*-[0-9r]*")):
        for trial in range(12):
            result = json.JSONDecoder().raw_decode(path.read_text())[0]
            for _ in range(8):
                result = damage(result)
            Path("r.json").write_text(json.dumps(result))
            with suppress(InputError):
                imported += len(inferdyno.import_runs("r.json", f"{path.name}{trial}").cells)
    assert imported > 10


def test_files_under_one_name_are_one_sweep():
    files = [written("1.json"), written("4.json", max_concurrency=4, total_input_tokens=1030)]
    report = inferdyno.import_runs(files, "run", name="vllm", instance="runpod/h100")
    [curve] = report.curves
    assert [point.load.label for point in curve.points] == ["c=1", "c=4"]
    assert curve.points[0].usd_per_million_output_tokens == pytest.approx(3 / 44 / 3600 * 1e6)


def test_an_import_is_ranked_with_a_measurement_and_marked():
    inferdyno.import_runs(written("theirs.json"), "runs/theirs")
    write_run("runs/ours", {"ours": deployment({1: 500})})
    advice = inferdyno.report("runs").recommendation
    assert (advice.deployments, advice.unverified) == (["theirs"], ["theirs"])
    assert "Imported, so that none of the checks could be made: theirs." in advice.caveats


@pytest.mark.parametrize(
    ("slo", "met"),
    [
        ({"ttft_p95": 0.2}, True),
        ({"ttft_p95": 0.1}, False),
        ({"ttft_p50": 0.1}, True),
        ({"e2e_p50": 9}, False),
    ],
)
def test_a_target_is_met_only_if_a_published_percentile_proves_it(slo, met):
    inferdyno.import_runs(written("a.json"), "run")
    assert inferdyno.report("run", slo=slo).cells[0].meets_slo == met


@pytest.mark.parametrize(
    ("changes", "load"),
    [
        ({"max_concurrency": 1024}, "c=8"),
        ({"max_concurrency": None, "ramp_up_strategy": "linear"}, "c=?"),
        ({"request_rate": 4, "burstiness": float("inf")}, "4/s constant cap 1"),
    ],
)
def test_the_load_is_what_was_really_sent(changes, load):
    assert (
        inferdyno.import_runs(written("a.json", **changes), "run").cells[0].cell.load.label == load
    )


def test_failed_requests_make_an_import_ineligible():
    done = cli("import", written("a.json", completed=6), "--out", "run")
    assert (done.returncode, "2 of its requests failed" in done.stdout) == (1, True)


def test_a_servers_key_in_a_result_is_not_stored():
    server = {"version": "1.0", "api_key": "hunter2", "quantization": "fp8"}
    inferdyno.import_runs(written("a.json", server_info=server), "run")
    assert "hunter2" not in all_text_in("run") and "quantization=fp8" in all_text_in("run")


@pytest.mark.parametrize(
    "text",
    [
        "deployment,concurrency,output_tokens_per_s,ttft_p95_ms,e2e_p50_ms\na,16,1067.2,3553,9390\n",
        "Results\r\n\r\nDeployment;Concurrency;Output tokens per s;P95 TTFT (ms);E2E p50 (s)"
        "\r\na;16;1.067,2;3.553;9,39\r\n",
        "deployment\tconcurrency\toutput_tokens_per_s\tttft_p95_ms\te2e_p50_ms\n"
        'a\t16\t"1,067.2 tok/s"\t3,553 ms\t9.39 s\n',
    ],
)
def test_a_table_as_people_save_it(text):
    [cell] = table(text).cells
    assert (cell.output_tokens_per_s, cell.ttft_ms.p95, cell.e2e_ms.p50) == (1067.2, 3553, 9390)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("deployment,ttft_p95\na,1", "did you mean 'ttft_p95_m?s'"),
        ("deployment,model\na,m", ":2: it has no throughput and no latency"),
        ("deployment,ttft_p50_ms,ttft_p95_ms\na,900,1.2", "do not rise"),
        ("deployment,model,requests_per_s\na,m,1\na,n,2", ":3: its model is not that on line 2"),
        ("deployment,instance,requests_per_s\na,p6,1", ":2: no price for 'p6'"),
        ("deployment,cache,requests_per_s\na,hot,1", "cold or warm"),
        ("deployment,requests_per_s\n,1", "`deployment` is empty"),
        (
            "deployment,workload,input_tokens,rate,requests_per_s\na,w,9,1,1\na,w,99,2,2",
            "other prompts or lengths",
        ),
        ("deployment,requests_per_s\nA,1\na,2", "spell it one way"),
        ("deployment,requests_per_s\na,1\nTotal,1", "sums up"),
        ("deployment,output_tokens,requests_per_s,output_tokens_per_s\na,200,50,1000", "10,000"),
        ("a,b\n1,2", "no header line"),
    ],
)
def test_a_doubtful_table_is_refused_and_nothing_is_written(text, cause):
    with pytest.raises(InputError, match=cause):
        table(text)
    assert not Path("out").exists()


def test_workloads_of_unstated_size_are_not_taken_for_one():
    report = table(
        "deployment,workload,output_tokens_per_s\na,rag,10\na,chat,1000\nb,rag,20\nb,chat,900\n"
    )
    assert report.recommendation.deployments == ["b"]


def test_no_result_is_overwritten_and_no_stray_file_imported():
    inferdyno.import_runs(written("a.json"), "run")
    for file, out in (
        ("a.json", "run"),
        ("run/manifest.json", "other"),
        ("run", "other"),
        ("no.json", "other"),
    ):
        assert cli("import", file, "--out", out).returncode == 2
    assert inferdyno.verify("run").ok
