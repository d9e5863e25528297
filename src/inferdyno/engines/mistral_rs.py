"""`mistralrs serve`. Written from its documentation and source: it has never been run."""

from pathlib import Path

from inferdyno.engines.dialect import IGNORE_EOS, Dialect
from inferdyno.engines.protocol import (
    ALWAYS_ON,
    ANY,
    Engine,
    Launch,
    ModelCard,
    Site,
    flags,
    variables,
)
from inferdyno.spec import Deployment


class MistralRs(Engine):
    name = "mistral.rs"
    program = "mistralrs"
    install_hint = "install mistral.rs and put it on PATH, or give its path as `program`"
    models = ("hub", ".gguf")
    settings = {
        "device": {"cpu": "cpu", "cuda": "cuda"},
        "dtype": {"float32": "f32", "float16": "f16", "bfloat16": "bf16"},
        "quantization": {"fp8": "fp8", "int8": "8", "int4": "4"},
        "kv_cache": {"fp8": "f8e4m3"},
        "continuous_batching": ALWAYS_ON,
        "speculation": {"mtp": "mtp"},
        **dict.fromkeys((
            "prefix_caching", "context", "memory_share", "max_sequences", "max_batched_tokens",
            "threads",
        ), ANY),
    }  # fmt: skip
    variable_prefixes = ("MISTRALRS_", "CUDA_", "NCCL_", "RAYON_")

    # It sends usage unasked.
    dialect = Dialect(name="mistral.rs", force_length=IGNORE_EOS, asks_for_usage=False)

    page_facts = {"v1/system/info": {"version": "build.git_revision"}}
    metrics = {
        "mistralrs_sequences_running": "running",
        "mistralrs_sequences_waiting": "waiting",
        "mistralrs_kv_cache_blocks_used": "kv_blocks_used",
        "mistralrs_kv_cache_blocks_total": "kv_blocks",
        "mistralrs_paged_preemptions_total": "preemptions",
        "mistralrs_speculative_draft_tokens_proposed_total": "drafted_tokens",
        "mistralrs_speculative_draft_tokens_accepted_total": "accepted_tokens",
    }

    def recognises(self, card: ModelCard) -> bool:
        return card.get("owned_by") == "local" and card["id"] == "default"

    def launch(self, deployment: Deployment, site: Site) -> Launch:
        settings, speculation = deployment.settings, deployment.settings.speculation
        model = Path(site.locate(deployment.model))
        is_file = model.suffix.lower() == ".gguf"
        arguments = flags({
            "--model-id": model.parent if is_file else model,
            "--format": is_file and "gguf",
            "--quantized-file": is_file and model.name,
            "--host": site.host,
            "--port": site.port,
            "--no-ui": True,
            "--cpu": settings.device == "cpu",
            "--dtype": self.spelled(settings, "dtype"),
            "--isq": self.spelled(settings, "quantization"),
            "--pa-cache-type": self.spelled(settings, "kv_cache"),
            # So that it fails where it cannot page, rather than ignore what only paging reads.
            "--paged-attn": (settings.kv_cache or settings.memory_share) and "on",
            "--prefix-cache-n": settings.prefix_caching is False and "0",
            "--max-model-len": settings.context,
            "--gpu-memory-utilization": settings.memory_share,
            "--max-seqs": settings.max_sequences,
            "--max-num-batched-tokens": settings.max_batched_tokens,
            "--mtp": speculation and not speculation.draft,
            "--mtp-model": site.locate(settings.draft) or None,
            "--mtp-n-predict": speculation and speculation.depth,
        })  # fmt: skip
        return Launch(
            arguments=["serve", *arguments, *deployment.args],
            env=variables({"RAYON_NUM_THREADS": settings.threads}),
            served_model="default",
        )
