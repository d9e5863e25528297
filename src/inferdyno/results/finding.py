"""From the paths that a user names to the runs below them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from inferdyno.errors import InputError
from inferdyno.store.manifest import MANIFEST, read_manifest

Paths = str | Path | Iterable[str | Path]


def find_manifests(paths: Paths) -> list[Path]:
    """Each path is a manifest, a run folder, or a folder with runs somewhere below it."""
    found: dict[Path, Path] = {}
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        manifests = [path] if path.is_file() else sorted(_manifests_below(path))
        if not manifests:
            cause = f"holds no run (no {MANIFEST})" if path.exists() else "does not exist"
            raise InputError(f"{path} {cause}")
        found |= {manifest.resolve(): manifest for manifest in manifests}
    return list(found.values())


def find_gated_run(path: str | Path) -> Path:
    """The manifest of one run that holds answers."""
    manifest, *others = find_manifests(path)
    if others or manifest.name != MANIFEST:
        raise InputError(f"{path}: name the folder of one run")
    if read_manifest(manifest).quality is None:
        raise InputError(f"{path} holds no answers, since its study has no `quality` block")
    return manifest


def _manifests_below(folder: Path) -> Iterator[Path]:
    """Also where one has been lost, so that its run is named and not passed over."""
    for parent, folders, files in os.walk(folder):
        if MANIFEST in files or {"samples", "summaries"} <= set(folders):
            yield Path(parent, MANIFEST)
