"""Making a pod with nothing but Python into a place for the load's workers."""

import tarfile
from importlib.metadata import version
from pathlib import Path

from inferdyno.errors import DeploymentError
from inferdyno.host import Workplace
from inferdyno.targets.cluster import pods, tunnel
from inferdyno.targets.processes import output_of
from inferdyno.targets.protocol import Order

_PACKAGE = Path(__file__).parents[2]
_LIBRARIES = ("httptools", "msgspec", "numpy")
_FOR_A_TOKENIZER = ("tokenizers", "huggingface_hub")
_UNPACK = (
    "import sys, tarfile, tempfile; root = tempfile.mkdtemp(prefix='inferdyno-'); "
    "tarfile.open(fileobj=sys.stdin.buffer, mode='r|gz').extractall(root); print(root)"
)
_OLDEST_PYTHON = (3, 14)
_TIMEOUT_S = 900


def furnish(inside: list[str], order: Order, scratch: Path) -> tuple[Workplace, list[str]]:
    """The workers' place, and the command for the far end of a tunnel."""
    loads_there, bundle = order.deployment.target.load == "cluster", scratch / "bundle.tar.gz"
    with tarfile.open(bundle, "w:gz", compresslevel=1, dereference=True) as archive:
        archive.add(
            _PACKAGE, _PACKAGE.name, filter=lambda f: None if "__pycache__" in f.name else f
        )
        for path in order.files if loads_there else ():
            archive.add(path, f"files{path}")
    with bundle.open("rb") as file:
        root = output_of([*inside, "python3", "-c", _UNPACK], file, _TIMEOUT_S).strip()
    far_end = [
        *inside,
        "python3",
        "-I",
        f"{root}/{Path(tunnel.__file__).relative_to(_PACKAGE.parent)}",
    ]
    if not loads_there:
        return Workplace(), far_end
    _check_python(inside)
    _install(inside, root, _LIBRARIES + _FOR_A_TOKENIZER * bool(order.deployment.tokenizer))
    entry = (*inside, "env", f"PYTHONPATH={root}", "OPENBLAS_NUM_THREADS=1")
    place = Workplace(
        entry=entry, python="python3", files_under=f"{root}/files", cores=pods.workers_of(order)
    )
    return place, far_end


def _check_python(inside: list[str]) -> None:
    told = output_of([*inside, "python3", "-c", "import sys; print(*sys.version_info[:2])"])
    if (found := tuple(map(int, told.split()))) < _OLDEST_PYTHON:
        has, needs = (".".join(map(str, each)) for each in (found, _OLDEST_PYTHON))
        raise DeploymentError(f"target.client_image has Python {has}, and the load needs {needs}")


def _install(inside: list[str], root: str, libraries: tuple[str, ...]) -> None:
    """This machine's versions, unless the image has its own."""
    try:
        output_of([*inside, "python3", "-c", f"import {', '.join(libraries)}"])
    except DeploymentError:
        wanted = [f"{name}=={version(name)}" for name in libraries]
        pip = [
            "python3",
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-cache-dir",
            "--only-binary=:all:",
        ]
        try:
            output_of([*inside, *pip, f"--target={root}", *wanted], timeout_s=_TIMEOUT_S)
        except DeploymentError as error:
            remedy = f"name a target.client_image that has {', '.join(libraries)}"
            raise DeploymentError(
                f"the load's pod cannot install its libraries; {remedy}\n{error}"
            ) from None
