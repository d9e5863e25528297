"""Making a deployment's model and drafter ready on this machine, and knowing which they are."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

from inferdyno.engines.protocol import Engine
from inferdyno.records import Weights
from inferdyno.spec import Deployment
from inferdyno.targets import fetch_weights

# Runs a command to its end, given a word on what it does.
RunStep = Callable[[str, list[str]], None]


class WeightsShelf:
    """Each model is fetched once in a run, so that all its launches get the same revision."""

    def __init__(self) -> None:
        self._fetched: dict[tuple[str, ...], dict[str, str]] = {}

    def prepare(
        self, deployment: Deployment, engine: Engine, scratch: Path, run: RunStep
    ) -> tuple[list[Weights], dict[str, str]]:
        """What each is, and the folder of each that came from the hub."""
        weights, folders = [], {}
        for name in filter(None, (deployment.model, deployment.settings.draft)):
            arguments = [name]
            if deployment.revision and name == deployment.model:
                arguments.append(f"--revision={deployment.revision}")
            if deployment.settings.random_weights:
                arguments.append("--no-weights")
            found = {}
            if Path(name).is_absolute():
                found = self._fetch(f"hashing {Path(name).name}", arguments, scratch, run)
            elif "hub" in engine.models and "://" not in name:
                found = self._fetch(f"downloading {name}", arguments, scratch, run)
                folders[name] = found["folder"]
            identity = {key: found.get(key) for key in ("revision", "sha256")}
            weights.append(Weights(name=name, **identity))
        return weights, folders

    def _fetch(
        self, what: str, arguments: list[str], scratch: Path, run: RunStep
    ) -> dict[str, str]:
        if (key := tuple(arguments)) not in self._fetched:
            result = scratch / "fetched.json"
            run(what, [sys.executable, "-P", fetch_weights.__file__, str(result), *arguments])
            self._fetched[key] = json.loads(result.read_text())
        return self._fetched[key]
