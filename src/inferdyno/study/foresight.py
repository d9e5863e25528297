"""What the planner can say of a study's deployment before it is launched."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from inferdyno.catalog.accelerators import kind_of
from inferdyno.errors import InputError
from inferdyno.planner.configs import ModelConfig, find_config
from inferdyno.planner.deployed import setup_of
from inferdyno.planner.prediction import remedies, shortfall
from inferdyno.planner.setup import Setup
from inferdyno.spec import Cell, Deployment
from inferdyno.targets.gpus import suitable_gpus
from inferdyno.workloads.lengths import usual_length
from inferdyno.workloads.series import usual_output_tokens


class Configs:
    """Each is looked for once: a hub that is away takes seconds to give nothing."""

    def __init__(self) -> None:
        self._find = cache(_config_if_any)

    def of(self, deployment: Deployment) -> ModelConfig | None:
        """Only of a model on accelerators. The hub is asked only about one that is launched."""
        hardware = deployment.hardware
        if deployment.model and (hardware.dcgm or hardware.gpus or accelerator_of(deployment)):
            return self._find(deployment.model, deployment.revision, bool(deployment.engine))
        return None


def _config_if_any(model: str, revision: str | None, download: bool) -> ModelConfig | None:
    with suppress(InputError):
        return find_config(model, revision, download)
    return None


def expected_setup(deployment: Deployment, config: ModelConfig | None) -> Setup | None:
    return setup_of(config, deployment, accelerator_of(deployment), deployment.claimed_gpus)


def why_too_large(setup: Setup, deployment: Deployment, cells: Iterable[Cell]) -> str | None:
    lengths = (
        usual_length(c.shape.input_tokens or 0) + usual_output_tokens(c.shape) for c in cells
    )
    tokens = deployment.settings.context or max(lengths, default=1)
    if setup.requests_that_fit(tokens):
        return None
    fitting = "; or ".join(remedies(setup, tokens))
    return shortfall(setup, tokens) + (f". Would fit: {fitting}" if fitting else "")


def accelerator_of(deployment: Deployment) -> str | None:
    if deployment.settings.device == "cpu":
        return None
    here = deployment.engine and not deployment.on_a_cluster
    kinds = {kind_of(gpu.name) for gpu in suitable_gpus(deployment)} if here else set()
    return kinds.pop() if len(kinds) == 1 else deployment.hardware.accelerator
