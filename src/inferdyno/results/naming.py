"""What a report calls each run and each deployment, so that no two share a name."""

from collections import Counter
from pathlib import Path

from inferdyno.records import Manifest

Runs = list[tuple[Path, Manifest]]


def run_names(folders: list[Path]) -> list[str]:
    """Each folder's name, with its parent's where that tells two apart."""
    paths = [folder.resolve() for folder in folders]
    uses = Counter(path.name for path in set(paths))
    return [f"{path.parent.name}/" * (uses[path.name] > 1) + path.name for path in paths]


def deployment_names(runs: Runs, of_runs: list[str]) -> list[dict[str, str]]:
    """Where runs share a deployment's name, their folders tell them apart."""
    uses = Counter(name for _, manifest in runs for name in manifest.deployments)
    taken: Counter[str] = Counter()
    names: list[dict[str, str]] = []
    for (_, manifest), run in zip(runs, of_runs, strict=True):
        names.append({})
        for name in manifest.deployments:
            full = f"{run}/{name}" if uses[name] > 1 else name
            taken[full] += 1
            names[-1][name] = full if taken[full] == 1 else f"{full} ({taken[full]})"
    return names
