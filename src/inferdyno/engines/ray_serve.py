"""Ray Serve's LLM application, with one replica of vLLM."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from inferdyno.engines.protocol import LOOPBACK, Launch, ModelCard, Objection, Site, flags, given
from inferdyno.engines.vllm import Vllm
from inferdyno.spec import Deployment

_LAUNCHER = Path(__file__).with_name("launchers") / "ray_llm.py"
_CONFIG_FILE = "llm_config.json"
_OWN_SECTIONS = ("deployment_config", "experimental_configs", "runtime_env")


class RayServe(Vllm):
    name = "ray-serve"
    program = "python"
    package = "ray"
    install_hint = "install ray[serve,llm] in an environment, and name that as `environment`"
    images = {"cuda": "rayproject/ray-llm:2.60.1-py312-cu130"}
    settings = {k: v for k, v in Vllm.settings.items() if k != "bucket_padding"} | {
        "device": {"cpu": "cpu", "cuda": "gpu"}
    }
    variable_prefixes = ("RAY_", *Vllm.variable_prefixes)
    opens_ports = True
    # Its proxy answers before the application has routes.
    still_starting = (404, 502, 503)
    shutdown_s = 60.0

    dialect = replace(Vllm.dialect, name="ray-serve")
    health_path = "v1/models"
    # Only an application that is internal to Ray has one.
    reset_cache_path = None

    log_facts = {**Vllm.log_facts, "version": r"(?m)^versions: (.+)"}
    page_facts = {"v1/models": {"context": "data.0.metadata.max_request_context_length"}}
    metrics = {f"ray_{name.replace(':', '_')}": field for name, field in Vllm.metrics.items()} | {
        "ray_serve_deployment_queued_queries": "waiting"
    }
    metrics_on_own_port = True
    # Its processes report every second when launched here, and every ten by default.
    metrics_lag_s = (2.5, 12.0)

    def recognises(self, card: ModelCard) -> bool:
        metadata = card.get("metadata")
        return isinstance(metadata, dict) and "max_request_context_length" in metadata

    def objections(self, deployment: Deployment) -> Iterator[Objection]:
        yield from super().objections(deployment)
        for before, argument in pairwise(["", *deployment.args]):
            if not argument.startswith("--") and ("=" in before or not before.startswith("--")):
                yield "args", "Ray Serve takes only vLLM's long flags, each with at most one value"
                return

    def launch(self, deployment: Deployment, site: Site) -> Launch:
        config = json.dumps(self.llm_config(deployment, site), indent=1)
        arguments = flags({
            "--config": site.scratch / _CONFIG_FILE,
            "--port": site.port,
            "--metrics-port": site.metrics_port,
        })  # fmt: skip
        env = self.environment(deployment.settings)
        if site.host == LOOPBACK:
            # Despite its name, this keeps the node on 127.0.0.1 on Linux too.
            env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        else:
            # In a cluster its workers must have the addresses that Ray knows them by.
            env = {name: value for name, value in env.items() if value not in (LOOPBACK, "lo")}
        return Launch(
            arguments=[str(_LAUNCHER), *arguments],
            env=env | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_metrics_report_interval_ms": "1000"},
            served_model=deployment.model,
            config={_CONFIG_FILE: config},
        )

    def llm_config(self, deployment: Deployment, site: Site) -> dict[str, Any]:
        source = site.locate(deployment.model)
        config: dict[str, Any] = {
            "model_loading_config": {"model_id": deployment.model, "model_source": source},
            "accelerator_config": {"kind": self.spelled(deployment.settings, "device") or "gpu"},
            "deployment_config": {"num_replicas": 1},
            # By default it sends events in bundles, 50 ms apart.
            "experimental_configs": {"stream_batching_interval_ms": 0},
            "engine_kwargs": self.engine_options(deployment.settings, site)
            | given({"revision": site.revision_to_ask(deployment)}),
        }
        for name, value in _options_in(deployment.args):
            *sections, key = name.split(".")
            place = config if name.startswith(_OWN_SECTIONS) else config["engine_kwargs"]
            for section in sections:
                if not isinstance(place.get(section), dict):
                    place[section] = {}
                place = place[section]
            place[key] = value
        return config


def _options_in(arguments: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """vLLM's flags as keywords, so that a deployment can move between the two engines."""
    for argument, following in pairwise([*arguments, "--"]):
        if not argument.startswith("--"):
            continue
        flag, equals, text = argument[2:].partition("=")
        name = flag.replace("-", "_")
        if not equals and following.startswith("--"):
            yield name.removeprefix("no_"), not name.startswith("no_")
            continue
        value: Any = text if equals else following
        with suppress(ValueError):
            value = json.loads(value)
        yield name, value
