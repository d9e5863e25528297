"""What servers say of themselves, and the checks that rest on it."""

import json
import threading
from pathlib import Path

import httpx
import pytest
from msgspec.structs import asdict
from support import TESTS, cli, reason, verdicts

import inferdyno
from inferdyno.engines import ENGINES, UNKNOWN, recognise
from inferdyno.evidence.facts import record_facts
from inferdyno.evidence.pages import Pages
from inferdyno.evidence.prometheus import series_in
from inferdyno.evidence.server_metrics import NAMES, to_reading
from inferdyno.host import observe_host
from inferdyno.load.route import route_to
from inferdyno.metrics.server import server_figures
from inferdyno.records import LaunchRecord, ServerReading
from inferdyno.redaction import Redactor

CAPTURES = TESTS / "captures"
VLLM = {"owned_by": "vllm"}
SHORT = {"input_tokens": 64, "output_tokens": 8, "requests": 10}


def reading_of(page):
    reading = to_reading(series_in(page, NAMES), "during")
    told = {name: value for name, value in asdict(reading).items() if value is not None}
    return {k: v for k, v in told.items() if k not in ("at_us", "moment", "process_started")}


def facts_in(log, engine, server):
    record = LaunchRecord(started="", host=observe_host(), inferdyno="")
    record_facts(record, ENGINES[engine], Pages(route_to(server.url)), log, Redactor([]))
    return record


@pytest.mark.parametrize(
    "path", sorted(CAPTURES.glob("*/models.json")), ids=lambda p: p.parent.name
)
def test_each_real_engine_is_recognised_by_its_list_of_models(path):
    cards = json.loads(path.read_text())["data"]
    assert path.parent.name.startswith(f"{recognise(cards).name}-")
    assert sum(engine.recognises(cards[0]) for engine in ENGINES.values()) == 1


@pytest.mark.parametrize("card", [{}, {"owned_by": "openai"}, {"metadata": 3, "status": "ready"}])
def test_another_server_is_not_taken_for_one_of_them(card):
    assert recognise([{"id": "m"} | card]) is UNKNOWN


IDLE = {"running": 0, "waiting": 0}
REAL_PAGES = {
    "vllm-0.32.0": {
        "running": 6, "waiting": 3, "kv_used": 8 / 9, "requests": 5, "input_tokens": 4332,
        "cached_tokens": 0, "output_tokens": 729, "preemptions": 1, "drafted_tokens": 498,
        "accepted_tokens": 246,
    },
    "ray-serve-2.60.1-vllm-0.29.0": IDLE | {
        "kv_used": 0, "requests": 18, "input_tokens": 2178, "cached_tokens": 768,
        "output_tokens": 261,
    },
    "sglang-1.0.1": IDLE | {
        "kv_used": 0, "acceptance": 0, "requests": 20, "input_tokens": 2215, "cached_tokens": 1224,
        "output_tokens": 223,
    },
    "llama.cpp-b9222": IDLE | {"computed_tokens": 69, "output_tokens": 53},
}  # fmt: skip


@pytest.mark.parametrize("folder", REAL_PAGES)
def test_real_pages_come_out_under_neutral_names(folder):
    page = (CAPTURES / folder / "metrics.txt").read_text()
    assert reading_of(page) == reading_of(page.replace("\n", "\r\n")) == REAL_PAGES[folder]


def test_replicas_add_their_queues_and_average_their_caches_and_nonsense_is_left_out():
    page = """
vllm:num_requests_waiting{engine="0"} 2
vllm:num_requests_waiting{engine="1"} 3 1798891586670
vllm:kv_cache_usage_perc{engine="0"} 0.5
vllm:kv_cache_usage_perc{engine="1"} 1.0
vllm:num_requests_running NaN
vllm:prompt_tokens_total{unclosed="
vllm:generation_tokens_total many
"""
    assert reading_of(page) == {"waiting": 5, "kv_used": 0.75}
    blocks = "mistralrs_kv_cache_blocks_used 10\nmistralrs_kv_cache_blocks_total 40"
    assert reading_of(blocks) == {"kv_used": 0.25}


def test_sglangs_requests_count_once_however_many_ranks_and_priorities_list_them():
    page = """
sglang:num_running_reqs{dp_rank="0",tp_rank="0",priority=""} 5
sglang:num_running_reqs{dp_rank="0",tp_rank="0",priority="1"} 2
sglang:num_running_reqs{dp_rank="0",tp_rank="0",priority="2"} 3
sglang:num_running_reqs{dp_rank="1",tp_rank="2",priority=""} 4
sglang:num_queue_reqs{pp_rank="0",tp_rank="0"} 7
sglang:num_queue_reqs{pp_rank="0",tp_rank="1"} 7
sglang:num_queue_reqs{pp_rank="1",tp_rank="0"} 7
sglang:num_requests_total{priority="1"} 10
sglang:num_requests_total{priority="2"} 20
"""
    assert reading_of(page) == {"running": 9, "waiting": 7, "requests": 30}


def test_counters_count_from_the_start_of_the_cell_and_repeats_add_up():
    run = [
        ServerReading(moment="before", input_tokens=100, drafted_tokens=10, accepted_tokens=10),
        ServerReading(input_tokens=150, waiting=1),
        ServerReading(input_tokens=200, waiting=3),
        ServerReading(
            moment="after", input_tokens=300, drafted_tokens=50, accepted_tokens=20,
            cached_tokens=50, waiting=99,
        ),
    ]  # fmt: skip
    figures = server_figures([run, run])
    assert (figures.input_tokens, figures.prefix_hit_share) == (400, 0.25)
    assert (figures.speculation_acceptance, figures.waiting.mean, figures.waiting.peak) == (
        0.25,
        2,
        3,
    )
    assert server_figures([run[1:]]).input_tokens is None
    assert server_figures([run[:-1]]).input_tokens is None


def test_llama_cpps_hit_share_comes_from_its_two_counts_of_prompt_tokens():
    page = "llamacpp:prompt_tokens_total {}\nllamacpp:prompt_tokens_cached_total {}"
    before = to_reading(series_in(page.format(10, 5), NAMES), "before")
    after = to_reading(series_in(page.format(40, 95), NAMES), "after")
    assert server_figures([[before, after]]).prefix_hit_share == 0.75


def test_facts_in_a_real_vllm_log(serve):
    record = facts_in((CAPTURES / "vllm-0.32.0/start.log").read_text(), "vllm", serve())
    assert record.effective == {
        "dtype": "bfloat16", "quantization": "none", "kv_cache": "fp8", "prefix_caching": False,
        "speculation": "ngram", "tensor_parallel": 1, "context": 1024, "device": "cpu",
        "kv_cache_tokens": 3584,
    }  # fmt: skip


def test_kernels_and_compile_time_as_the_engines_source_words_them(serve):
    log = """
INFO [cuda.py:506] Using FLASH_ATTN attention backend out of potential backends: ['FLASH_ATTN'].
INFO [compressed_tensors_wNa16.py:138] Using MarlinLinearKernel for CompressedTensorsWNA16
INFO [compressed_tensors_wNa16.py:138] Using MarlinLinearKernel for CompressedTensorsWNA16
INFO [cuda.py:446] Using AttentionBackendEnum.TRITON_ATTN backend.
INFO [fp8.py:418] Using DEEPGEMM Fp8 MoE backend out of potential backends: ['DEEPGEMM', 'TRITON'].
INFO [mxfp4.py:499] Using 'MARLIN' Mxfp4 MoE backend.
INFO [core.py:133] Initializing a V1 LLM engine (v0.32.0) with config: device_config=None, seed=0
INFO [core.py:397] init engine (profile, create kv cache, warmup model) took 80.10 s (compilation: 41.25 s)
"""  # noqa: E501
    record = facts_in(log, "vllm", serve())
    kernels = ["FLASH_ATTN attention backend", "MarlinLinearKernel for CompressedTensorsWNA16"]
    experts = ["DEEPGEMM Fp8 MoE backend", "'MARLIN' Mxfp4 MoE backend"]
    assert record.kernels == [*kernels, "AttentionBackendEnum.TRITON_ATTN", *experts]
    assert (record.compile_s, record.effective) == (41.25, {})

    log = "timings (s): load_weight=9, cuda_graph={prefill=3.50, decode=4.00}, tokenizer_e2e=35.36"
    info = {"speculative_algorithm": "FROZEN_KV_MTP", "quantization": None, "context_length": None}
    record = facts_in(log, "sglang", serve(pages={"/server_info": info}))
    assert (record.compile_s, record.effective) == (
        7.5,
        {"speculation": "mtp", "quantization": "none"},
    )

    for layers, told in (("20/31", {"device": "20/31 layers to GPU"}), ("31/31", {}), ("0/31", {})):
        assert facts_in(f"offloaded {layers} layers to GPU", "ollama", serve()).effective == told


@pytest.mark.parametrize(("logged", "kv_cache"), [("q8_0", "int8"), ("", "float16")])
def test_ollamas_own_engine_tells_its_cache_and_its_context(serve, logged, kv_cache):
    log = f"""
msg="requested context size too large for model" num_ctx=16384 n_ctx_train=8192
msg=load request="{{Operation:commit KvSize:8192 KvCacheType:{logged} NumThreads:1}}"
"""
    effective = facts_in(log, "ollama", serve()).effective
    assert (effective["kv_cache"], effective["context"]) == (kv_cache, 8192)


@pytest.mark.parametrize(
    ("log", "method"),
    [
        ("common_speculative_init: adding speculative implementation 'draft-simple'", "model"),
        ("common_speculative_init: no implementations specified for speculative decoding", "none"),
        ("srv    load_model: speculative decoding not supported by this context", "none"),
    ],
)
def test_llama_cpp_tells_how_it_really_speculates(serve, log, method):
    assert facts_in(log, "llama.cpp", serve()).effective == {"speculation": method}


@pytest.mark.parametrize(("method", "verdict"), [(None, "pass"), ("eagle3", "fail")])
def test_an_engine_may_tell_the_kind_of_a_drafter_by_itself(engines, method, verdict):
    Path("weights").mkdir()
    log = "Initializing a V1 LLM engine with speculative_config=SpeculativeConfig(method='mtp')"
    deployment = engines.deployment(log=log) | {"engine": "vllm", "model": "weights"}
    deployment["settings"] = {"speculation": {"draft": "weights", "method": method}}
    [cell] = inferdyno.run(engines.study({"a": deployment}, loads={"requests": 2})).cells
    assert verdicts(cell)["settings_applied"] == verdict


def test_bench_recognises_vllm_and_stores_its_metrics_through_the_cell(serve):
    server = serve(card=VLLM, pages={"/version": {"version": "9.9"}}, counts=1, slots=2, ttft_s=0.1)
    report = inferdyno.bench(server.url, concurrency=5, sample_every=0.05, out="run", **SHORT)
    [launch], [cell] = report.deployments[0].launches, report.cells
    assert (launch.engine, launch.engine_version) == ("vllm", "9.9")
    assert "max_tokens" not in server.measured[0].body
    assert (cell.server.running.peak, cell.server.waiting.peak, cell.server.requests) == (2, 3, 10)
    assert "10 requests, 640 prompt tokens, 80 output tokens" in reason(cell, "counts_agree")
    assert inferdyno.report("run") == report
    assert not [path for path in server.asked if "cache" in path]


def test_other_peoples_traffic_fails_the_cell_and_running_again_measures_it_afresh(serve):
    server, intruded = serve(counts=1, ttft_s=0.05), threading.Event()

    def intrude(status):
        if status.requests_done and not intruded.is_set():
            intruded.set()
            body = {"prompt": "not ours", "max_tokens": 9, "stream": True}
            httpx.post(f"{server.url}/v1/completions", json=body, trust_env=False)

    study = inferdyno.Study(
        workloads={"w": inferdyno.Workload(output_tokens=8)},
        loads=(inferdyno.Sweep(requests=(10,)),),
        deployments={"a": inferdyno.Deployment(url=server.url)},
    )
    [cell] = inferdyno.run(study, "run", on_progress=intrude).cells
    assert (cell.eligible, verdicts(cell)["counts_agree"]) == (False, "fail")
    assert "11 requests to the client's 10" in reason(cell, "counts_agree")
    assert inferdyno.run(study, "run").ok


def test_work_that_the_server_did_not_count(serve, engines):
    [behind_a_url] = inferdyno.bench(serve(counts=0.5).url, **SHORT).cells
    [balanced] = inferdyno.bench(serve(counts=3, replicas=True).url, **SHORT).cells
    launched = inferdyno.run(engines.study({"a": engines.deployment(counts=0.5)})).cells[0]
    found = [verdicts(cell)["counts_agree"] for cell in (behind_a_url, balanced, launched)]
    assert found == ["warn", "unproved", "fail"]


def test_metrics_at_another_address_get_no_key(serve, monkeypatch):
    monkeypatch.setenv("KEY", "planted-key")
    server, exporter = serve(), serve(counts=1)
    inferdyno.bench(server.url, metrics_url=f"{exporter.url}/metrics", api_key_env="KEY", **SHORT)
    assert ("/metrics" in exporter.asked, "/metrics" in server.asked) == (True, False)
    assert not exporter.keys and server.keys
    with pytest.raises(inferdyno.InputError, match="metrics_url gives no metrics"):
        inferdyno.bench(server.url, metrics_url=server.url)


def test_a_server_that_falls_ill_during_a_cell_fails_it(serve):
    [cell] = inferdyno.bench(serve(sick_after=8).url, **SHORT).cells
    assert (cell.requests.ok, cell.eligible) == (10, False)
    assert "after the cell" in reason(cell, "healthy")


def test_a_priming_request_that_fails_spoils_a_warm_cell(serve):
    options = SHORT | {"cache": "warm", "warmup": 0}
    sound = serve()
    assert verdicts(inferdyno.bench(sound.url, **options).cells[0])["priming_excluded"] == "pass"
    priming = len(sound.seen) - SHORT["requests"]
    [cell] = inferdyno.bench(serve(reset_request=priming).url, **options).cells
    assert verdicts(cell)["priming_excluded"] == "fail"


def test_answers_that_reach_their_limit_are_counted(serve):
    [natural] = inferdyno.bench(serve().url, requests=3, max_output_tokens=4).cells
    [forced] = inferdyno.bench(serve().url, requests=3, output_tokens=4).cells
    assert (natural.truncated, forced.truncated) == (3, 0)
    assert reason(natural, "truncation") == "3 of 3 answers reached their limit"


def test_a_server_that_refuses_to_stream_still_gets_e2e_and_throughput(serve):
    [cell] = inferdyno.bench(serve(streams=False).url, **SHORT).cells
    assert (cell.eligible, cell.output_tokens, cell.warnings) == (True, 80, ["not_streamed"])
    assert cell.e2e_ms.mean > 0 and cell.output_tokens_per_s > 0
    assert (cell.ttft_ms, cell.tpot_ms) == (None, None)


@pytest.mark.parametrize(
    ("log", "verdict"),
    [
        ("K (q8_0): 1 MiB, V (q8_0)\nllama_context: n_ctx_seq = 1024", "pass"),
        ("K (q8_0): 1 MiB, V (f16)", "warn"),
        ("K (f16): 1 MiB, V (f16)\nllama_context: n_ctx_seq = 1024", "fail"),
        ("K (q8_new): 1 MiB, V (q8_new)\nllama_context: n_ctx_seq = 1024", "warn"),
        ("K (q8_0): 1 MiB, V (q8_0)\nllama_context: n_ctx_seq = 512", "warn"),
    ],
)
def test_settings_are_held_against_what_the_engine_reports(engines, log, verdict):
    deployment = engines.deployment(log=f"llama_kv_cache: size = 1 MiB, {log}")
    deployment["settings"] = {"kv_cache": "int8", "context": 1000}
    [cell] = inferdyno.run(engines.study({"a": deployment}, loads={"requests": 2})).cells
    assert verdicts(cell)["settings_applied"] == verdict


def test_verify_finds_a_changed_byte_in_every_file_of_a_run(engines):
    inferdyno.run(engines.study({"a": engines.deployment(counts=1)}, loads={"requests": 2}), "run")
    files = [Path("run/manifest.json"), *Path("run").glob("*/*")]
    assert {each.parent.name for each in files} == {
        "run",
        "samples",
        "readings",
        "summaries",
        "logs",
    }
    for file in files:
        whole = file.read_bytes()
        file.write_bytes(whole.replace(b"1", b"2", 1))
        assert file.name in " ".join(inferdyno.verify("run").problems)
        file.write_bytes(whole)
    assert cli("verify", "run").returncode == 0
