"""What inferdyno needs to know of an engine. An engine describes, and runs nothing."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol

import msgspec

from inferdyno.engines.dialect import Dialect
from inferdyno.spec import Deployment, Settings, Speculation

LOOPBACK = "127.0.0.1"
# Without these, torch.distributed listens on the machine's outward address.
DISTRIBUTED_ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
TORCH_VARIABLES = ("TORCH", "PYTORCH_", "CUDA_", "NCCL_", "OMP_", "MKL_")
_OTHER_PARALLELISM = re.compile(r"(--(data|pipeline).parallel.size|--?[dp]p(.size)?)(=.*)?")

# A key within a deployment, and what is wrong with it.
Objection = tuple[str, str]
# An entry of /v1/models.
ModelCard = dict[str, Any]
# A hub id or a folder; a file with that ending; or a name that only the engine understands.
ModelForm = Literal["hub", ".gguf", ".litertlm", ".json", "name"]
# The values of a setting that an engine takes, each with its own spelling. Empty for any value.
Spellings = Mapping[Any, Any]
ANY: Spellings = {}
ALWAYS_ON: Spellings = {True: True}
ALWAYS_OFF: Spellings = {False: False}
FLOATS: Spellings = {name: name for name in ("float32", "float16", "bfloat16")}


class Site(msgspec.Struct, frozen=True, kw_only=True):
    """What a target has made ready for one launch."""

    host: str = LOOPBACK
    port: int
    metrics_port: int
    # An empty folder that lasts as long as the launch.
    scratch: Path
    gpus: int = 0
    # Where each hub model was downloaded to.
    folders: dict[str, str] = {}

    def revision_to_ask(self, deployment: Deployment) -> str | None:
        """None if the model was downloaded for it."""
        return None if deployment.model in self.folders else deployment.revision

    def locate(self, model: str | None) -> str:
        return self.folders.get(model or "", model or "")


class Launch(msgspec.Struct, frozen=True, kw_only=True):
    arguments: list[str]
    env: dict[str, str] = {}
    # Variables that hold its address, which a study's own cannot replace.
    address_env: dict[str, str] = {}
    # None: the first that it lists.
    served_model: str | None
    # Written into the scratch folder.
    config: dict[str, str] = {}
    # Arguments for one more run of its program: before the server starts, and once it listens.
    before: list[str] = []
    after: list[str] = []


class Engine(Protocol):
    name: str

    # How to start it.
    program: str
    # The Python distribution behind the program, which has its version.
    package: str | None = None
    install_hint: str
    # Its makers' own, for each device.
    images: Mapping[str, str] = {}
    models: tuple[ModelForm, ...]
    settings: Mapping[str, Spellings]
    # Inherited variables that begin so can change how it runs.
    variable_prefixes: tuple[str, ...] = ()
    # It listens on every interface, whatever it is told.
    opens_ports: bool = False
    # False if CUDA_VISIBLE_DEVICES means nothing to it.
    keeps_to_its_gpus: bool = True
    # Statuses that mean "not yet". It is ready once it has generated a token.
    still_starting: tuple[int, ...] = (502, 503)
    # How long it may take to end its own children, after SIGTERM.
    shutdown_s: float = 10.0

    # How to ask it. Paths are from the server's root.
    dialect: Dialect
    # Why it cannot be given such a test fairly, if it cannot.
    cannot: Mapping[Literal["fixed_length", "completions"], str] = {}
    health_path: str = "health"
    reset_cache_path: str | None = None

    # What it tells of itself: `version`, `revision`, `kernels`, `compile_s`, or a setting's name.
    log_facts: Mapping[str, str] = {}
    # For each JSON page, the dotted path to each fact.
    page_facts: Mapping[str, Mapping[str, str]] = {}
    # Words that it reports for a neutral value, beside the one that it is told.
    synonyms: Mapping[str, str] = {}
    # Prometheus names, each with its field of a ServerReading.
    metrics: Mapping[str, str] = {}
    # Of whole requests, in seconds.
    latency_histogram: str | None = None
    metrics_on_own_port: bool = False
    # How far its metrics page may be behind: when launched, and when merely reached.
    metrics_lag_s: tuple[float, float] = (0.05, 0.05)

    def launch(self, deployment: Deployment, site: Site) -> Launch: ...

    def recognises(self, card: ModelCard) -> bool:
        """As one that this engine lists."""
        ...

    def objections(self, deployment: Deployment) -> Iterator[Objection]:
        """Combinations that it cannot honour, beyond what `settings` and `models` rule out."""
        yield from ()

    def refused(self, settings: Settings) -> Iterator[Objection]:
        """Each setting that it lacks, or lacks at that value."""
        for name, value in settings.given().items():
            if name not in self.settings:
                has = ", ".join(sorted(self.settings)) or "only its `command`"
                yield name, f"{self.name} has no setting '{name}'; it has {has}"
            elif self.settings[name] and choice_of(value) not in self.settings[name]:
                valid = ", ".join(map(str, self.settings[name])).lower()
                asked = str(choice_of(value)).lower()
                yield name, f"{self.name} cannot do {name}: {asked}; valid: {valid}"

    def spelled(self, settings: Settings, name: str) -> Any:
        return self.settings[name].get(choice_of(getattr(settings, name)))


def choice_of(value: object) -> object:
    """What is looked up among a setting's spellings."""
    return value.kind if isinstance(value, Speculation) else value


def splits_otherwise(deployment: Deployment) -> bool:
    """Its raw arguments ask for data or pipeline parallelism."""
    return any(map(_OTHER_PARALLELISM.fullmatch, deployment.args))


def flags(values: Mapping[str, object]) -> list[str]:
    """Command-line flags for the values that are set. True stands for a flag by itself."""
    arguments = []
    for flag, value in values.items():
        if value is not None and value is not False:
            arguments += [flag] if value is True else [flag, str(value)]
    return arguments


def variables(values: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in values.items() if value is not None}


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
