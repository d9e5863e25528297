"""Finding an engine's program, and the version of the package behind it."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from inferdyno.engines.protocol import Engine, Objection
from inferdyno.spec import Deployment

_PRINT_VERSION = "import importlib.metadata as m, sys; print(m.version(sys.argv[1]))"


def program_name(deployment: Deployment, engine: Engine) -> str:
    return deployment.command[0] if deployment.command else deployment.program or engine.program


def find_program(deployment: Deployment, engine: Engine) -> str | None:
    """In its environment if it names one; else beside this Python, and then on PATH."""
    name = program_name(deployment, engine)
    if deployment.environment:
        return shutil.which(name, path=Path(deployment.environment, "bin"))
    if name == "python":
        return sys.executable
    return shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)


def objections(deployment: Deployment, engine: Engine) -> Iterator[Objection]:
    name, path = (
        program_name(deployment, engine),
        find_program(deployment, engine),
    )
    key = next(k for k in ("command", "program", "environment", "engine") if getattr(deployment, k))
    if deployment.command and deployment.program:
        yield "program", "the first word of `command` is its program"
    elif path is None and deployment.environment and "/" not in name:
        yield "environment", f"expected a folder, with {Path(deployment.environment, 'bin', name)}"
    elif path is None and key == "engine":
        yield key, f"the program '{name}' is missing; {engine.install_hint}"
    elif path is None:
        yield key, f"'{name}' is missing, or cannot be run"
    elif engine.program == "python" and not package_version(path, engine.package or ""):
        yield key, f"{path} has no {engine.package}; {engine.install_hint}"


def activated(deployment: Deployment) -> dict[str, str]:
    """Engines call helpers, such as ninja, that were installed beside them."""
    if not deployment.environment:
        return {}
    return {"PATH": f"{deployment.environment}/bin:{os.environ.get('PATH', os.defpath)}"}


def package_version(program: str, package: str) -> str | None:
    """Asking the program itself would cost the seconds that it takes to import torch."""
    path = Path(program)
    # A tool's script may be a link into its environment, while a Python is a link out of its own.
    python = path if path.name.startswith("python") else path.resolve().with_name("python")
    command = [str(python), "-c", _PRINT_VERSION, package]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, text=True, timeout=30
        ).strip()
    return None
