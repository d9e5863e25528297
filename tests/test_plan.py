import json
import subprocess
import sys
from pathlib import Path

import pytest
from servers.gpus import Card
from support import cli

import inferdyno
from inferdyno.planner.architecture import architecture_of
from inferdyno.planner.deployed import setup_of, speculates
from inferdyno.planner.families import FAMILIES
from inferdyno.planner.formats import stored_format

SEVEN_B = {
    "model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336,
    "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
    "vocab_size": 32000,
}  # fmt: skip
SEVENTY_B = SEVEN_B | {
    "hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80,
    "num_attention_heads": 64,
}  # fmt: skip
GEMMA4 = {
    "model_type": "gemma4_unified_text", "hidden_size": 3840, "intermediate_size": 15360,
    "num_hidden_layers": 48, "num_attention_heads": 16, "num_key_value_heads": 8,
    "num_global_key_value_heads": 1, "attention_k_eq_v": True,
}  # fmt: skip


def saved(config, name="model"):
    Path(name).mkdir(exist_ok=True)
    Path(name, "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    return f"./{name}"


VARIANTS = [
    ("gemma4_text", {"num_kv_shared_layers": 12, "use_double_wide_mlp": True}),
    ("gemma4_text", {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2,
                     "moe_intermediate_size": 64}),
    ("gemma4_unified_text", {"attention_k_eq_v": True, "num_global_key_value_heads": 1}),
    ("qwen3_moe", {"decoder_sparse_step": 2, "mlp_only_layers": [1]}),
    ("ministral", {"head_dim": 128}),
    ("deepseek_v2", {"num_experts_per_tok": 6}),
]  # fmt: skip


@pytest.mark.parametrize(
    ("kind", "changes"),
    [(kind, {}) for kind in FAMILIES if kind not in ("kimi_k2", "deepseek_v2", "ministral")]
    + VARIANTS,
)
def test_parameters_are_those_that_transformers_builds(kind, changes):
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(kind, **changes)
    with torch.device("meta"):
        built = transformers.AutoModelForCausalLM.from_config(config)
    ours = architecture_of(json.loads(config.to_json_string(use_diff=False))).parameters
    assert ours == pytest.approx(sum(each.numel() for each in built.parameters()), rel=0.001)


def test_gemma_4_has_its_published_sizes():
    model = saved(GEMMA4)
    one = inferdyno.plan(model, "h100-sxm", input_tokens=31_410, output_tokens=1)
    assert one.parameters == 11_907_350_272
    assert one.kv_cache_a_request_gib * 2**30 == pytest.approx(0.85e9, rel=0.01)
    four = inferdyno.plan(model, "h100-sxm", tensor_parallel=4)
    small = inferdyno.plan(model, "L40S", weights="w4a16", kv_cache="fp8")
    assert [four.kv_cache_gib, small.kv_cache_gib] == pytest.approx([62.64, 29.68], rel=0.1)


def test_the_published_deployments_come_out_in_order_of_decode_speed():
    setups = [
        ("h100-sxm", 4, "bf16", "bf16"), ("h100-sxm", 1, "bf16", "fp8"),
        ("h100-sxm", 1, "bf16", "bf16"), ("l40s", 1, "w4a16", "fp8"), ("l40s", 1, "bf16", "fp8"),
        ("l40s", 1, "bf16", "bf16"),
    ]  # fmt: skip
    tpots = [
        inferdyno.plan(
            saved(GEMMA4), kind, tensor_parallel=n, weights=w, kv_cache=kv, input_tokens=17_764
        ).tpot_ms
        for kind, n, w, kv in setups
    ]
    assert tpots == sorted(set(tpots))


def test_what_cannot_fit_is_refused_with_the_least_that_would():
    done = cli("plan", "--model", saved(SEVENTY_B), "--accelerator", "h100-sxm", "--json")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["fits"], answer["ttft_ms"]) == (1, False, None)
    assert answer["would_fit"][:2] == ["2 × h100-sxm in bf16", "1 × h100-sxm in fp8"]
    assert not inferdyno.plan("./model", "rtx-4090", weights="w4a16").fits
    assert inferdyno.plan(saved(SEVEN_B), "rtx-4090").fits


@pytest.mark.parametrize(("prompt", "answer"), [(1, 1), (100, 2), (4096, 1), (30_000, 500)])
def test_more_users_wait_longer_and_little_s_law_holds(prompt, answer):
    model = saved(SEVEN_B)
    ladder = [
        inferdyno.plan(model, "l40s", input_tokens=prompt, output_tokens=answer, concurrency=users)
        for users in (1, 2, 8, 64, 512, 100_000)
    ]
    assert [each.e2e_ms for each in ladder] == sorted(each.e2e_ms for each in ladder)
    for each in ladder:
        assert each.ttft_ms > 0
        assert each.ttft_ms + (each.tpot_ms or 0) * (answer - 1) == pytest.approx(each.e2e_ms)
        assert each.requests_per_s * each.e2e_ms / 1e3 == pytest.approx(each.concurrency)


def test_the_catalogue_is_ranked_and_written_as_a_study():
    slo = {"tpot_p95": "25ms", "ttft_p95": "2s"}
    found = inferdyno.plan(saved(SEVEN_B), slo=slo, weights="fp8", write_study="best.yaml")
    costs = [each.usd_per_million_output_tokens for each in found.priced]
    assert len(costs) > 2 and costs == sorted(costs)
    assert found.unpriced and not any(each.tariff for each in found.unpriced)
    best = found.priced[0]
    more = {"concurrency": best.concurrency + 1, "tensor_parallel": best.tensor_parallel}
    assert best.tpot_ms <= 25
    assert inferdyno.plan("./model", best.accelerator, slo=slo, weights="fp8", **more).why_not
    study = inferdyno.load_study("best.yaml", on_this_machine=False)
    assert [each.settings.quantization for each in study.deployments.values()] == ["fp8"] * 3
    with pytest.raises(inferdyno.InputError, match="exists"):
        inferdyno.plan("./model", write_study="best.yaml")
    assert "By cost" in cli("plan", "--model", "model").stdout


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"model_type": "mamba"}, {}, "'mamba' is not understood"),
        ({"layer_types": ["linear_attention"] * 32}, {}, "'linear_attention' are not understood"),
        ({"hidden_size": None}, {}, "has no hidden_size"),
        ({"hidden_size": "wide"}, {}, "hidden_size must be a whole number"),
        ({"num_hidden_layers": 10**7}, {}, "at most 1,024"),
        ({"quantization_config": {"quant_method": "aqlm"}}, {}, "'aqlm'"),
        ({"text_config": [1]}, {}, "wrong kind"),
        ({"model_type": "qwen3_moe"}, {}, "has no num_experts"),
        ({"model_type": "deepseek_v3", "n_routed_experts": 8}, {}, "has no kv_lora_rank"),
        ({"model_type": "mixtral", "num_experts_per_tok": 9}, {}, "more experts than the 8"),
        ({"num_kv_shared_layers": 32}, {}, "no layer with a cache"),
        ({}, {"kv_cache": "w4a16"}, "--kv-cache"),
        ({}, {"tensor_parallel": 3}, "divide among 1, 2, 4, 8, 16"),
        ({}, {"accelerator": "h100"}, "h100-sxm or h100-pcie"),
        ({}, {"weights": "fp9"}, "--weights"),
        ({}, {"concurrency": 0}, "--concurrency"),
    ],
)
def test_bad_input_is_named(changes, options, message):
    with pytest.raises(inferdyno.InputError, match=message):
        inferdyno.plan(saved(SEVEN_B | changes), **{"accelerator": "l40s"} | options)


@pytest.mark.parametrize(
    ("quantization", "expected"),
    [
        ({"quant_method": "awq", "bits": 4}, "w4a16"),
        ({"quant_method": "fp8"}, "fp8"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "fp4"),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, "int8"),
        ({"config_groups": {"g": {"weights": {"num_bits": 8, "type": "float"}}}}, "fp8"),
        ({"config_groups": {"g": {"weights": {"num_bits": 4, "type": "int"}}}}, "w4a16"),
    ],
)
def test_a_checkpoint_s_own_quantization_is_read(quantization, expected):
    assert stored_format(quantization) == expected


def test_quantization_is_found_wherever_a_checkpoint_states_it():
    def weights(config):
        return inferdyno.plan(saved(config), "l40s").weights

    inner = SEVEN_B | {"quantization_config": {"quant_method": "fp8"}}
    assert weights({"model_type": "wrapper", "text_config": inner}) == "fp8"
    assert weights(SEVEN_B | {"quantization": {"bits": 4, "group_size": 64}}) == "w4a16"
    groups = {"g": {"weights": {"num_bits": 8, "type": "int"}}}
    assert weights(SEVEN_B | {"compression_config": {"config_groups": groups}}) == "int8"
    Path("model/hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    assert weights(SEVEN_B) == "fp4"


def test_a_wrapper_may_leave_out_its_text_model_s_defaults():
    llava = {"model_type": "llava", "text_config": {"model_type": "llama"}}
    assert architecture_of(llava).parameters == 6_738_415_616


def test_a_study_s_context_is_within_the_model_s():
    short = SEVEN_B | {"max_position_embeddings": 1300}
    inferdyno.plan(saved(short), "l40s", write_study="best.yaml")
    assert "context: 1300" in Path("best.yaml").read_text()
    assert "only 1,300" in cli("plan", "--model", "model", "--input-tokens", "2000").stdout
    yarn = {"rope_scaling": {"factor": 4, "original_max_position_embeddings": 1300}}
    assert not inferdyno.plan(saved(short | yarn), "l40s", input_tokens=2000).caveats


@pytest.mark.parametrize(
    ("args", "parameters", "expected"),
    [
        ("--quantization awq_marlin", {}, "w4a16"),
        ("--kv-cache-dtype fp8", {"quantization": "None", "speculation": "none"}, "bf16"),
        ("", {"quantization": "Q4_K_M"}, "w4a16"),
        ("", {"dtype": "fp8"}, "fp8"),
        ("--quantization bitsandbytes", {}, None),
        ("--cpu-offload-gb 40", {}, None),
        ("--data-parallel-size 2", {}, None),
    ],
)
def test_a_deployment_is_judged_only_if_its_weights_are_known(args, parameters, expected):
    deployment = inferdyno.Deployment(args=tuple(args.split()))
    setup = setup_of(SEVEN_B, deployment, "l40s", 2, parameters)
    assert (setup and setup.weights) == expected and not speculates(deployment, parameters)


def imported(config, rows, out="run"):
    heading = (
        "deployment,accelerator,input_tokens,output_tokens,concurrency,ttft_mean_ms,tpot_mean_ms"
    )
    Path("table.csv").write_text("\n".join([heading, *rows]))
    return inferdyno.import_runs(
        "table.csv", out, model=saved(config), accelerators=1, cache="cold"
    )


def test_a_report_shows_shares_of_the_limit_and_flags_the_impossible():
    rows = ["sound,h100-sxm,1000,100,1,40,6", "fast,h100-sxm,1000,100,1,40,2"]
    rows += ["slow,h100-sxm,1000,100,1,400,60", "cached,h100-sxm,1000,100,1,4,6"]
    limits = {each.deployment: each for each in imported(SEVEN_B, rows).limits}
    # 14.2 GB of weights and 0.14 GB of cache, at 3,350 GB/s.
    assert limits["sound"].decode_share == pytest.approx(14.36 / 3350 / 0.006, rel=0.01)
    assert (limits["sound"].bottleneck, limits["sound"].impossible) == ("memory bandwidth", None)
    assert limits["slow"].bottleneck == "engine overhead"
    assert "bandwidth" in limits["fast"].impossible and "arithmetic" in limits["cached"].impossible
    assert "Physically impossible: fast" in Path("run/report.html").read_text()
    assert "do not fit" in imported(SEVENTY_B, rows[:1], "large").limits[0].impossible


def test_a_slow_engine_on_one_gpu_is_expected_to_be_slow_on_another():
    def tpot(kind, **more):
        return inferdyno.plan(saved(SEVEN_B), kind, input_tokens=1000, **more).tpot_ms

    slower = {users: tpot("h100-sxm", concurrency=users) + 10 for users in (1, 4, 16)}
    rows = [f"slow,h100-sxm,1000,100,{n},{80 * n**0.5:.0f},{ms:.1f}" for n, ms in slower.items()]
    imported(SEVEN_B, rows)
    assert tpot("l40s", calibrate="run") == pytest.approx(tpot("l40s") + 10, abs=2)


def test_run_warns_before_it_launches_what_will_not_fit(driver, engines):
    driver([Card("NVIDIA L4")])
    server = engines.deployment(exit_at_start=True) | {"engine": "vllm", "model": saved(SEVENTY_B)}
    seen = []
    inferdyno.run(engines.study({"large": server}), "out", on_progress=seen.append)
    assert "probably not fit" in seen[0].notice and "8 × l4 in bf16" in seen[0].notice


def test_planning_loads_no_torch():
    script = "import sys, inferdyno; inferdyno.plan('./model'); print('torch' in sys.modules)"
    saved(SEVEN_B)
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_a_price_that_is_for_no_one_card_is_named():
    rows = ["a/b,0.7,h100,1", "a/c,0.7,h10o,1", "a/d,0.9,h100-sxm,1"]
    Path("p.csv").write_text("\n".join(["instance,usd_per_hour,accelerator,accelerators", *rows]))
    found = inferdyno.plan(saved(SEVEN_B), "h100-sxm", prices="p.csv")
    assert found.tariff.instance.name == "a/d"
    assert [each.partition(": ")[2] for each in found.caveats] == [
        "'h100' may be h100-sxm or h100-pcie; write which.",
        "'h10o' is not in the catalogue.",
    ]
