"""Launch, measure and compare ways of serving an LLM, and learn which one to ship."""

from importlib import import_module
from typing import TYPE_CHECKING

from inferdyno.errors import DamagedRunError, InferdynoError, InputError
from inferdyno.version import VERSION

if TYPE_CHECKING:
    from inferdyno.reporting.export import save_report
    from inferdyno.reporting.model import Report, report
    from inferdyno.reporting.verify import Verification, verify
    from inferdyno.results import CellResult
    from inferdyno.spec import Client, Deployment, Price, Settings, Study, Sweep, Workload
    from inferdyno.study.api import bench, run
    from inferdyno.study.progress import Status
    from inferdyno.study.reading import load_study

__version__ = VERSION
__all__ = [
    "CellResult", "Client", "DamagedRunError", "Deployment", "InferdynoError", "InputError",
    "Price", "Report", "Settings", "Status", "Study", "Sweep", "Verification", "Workload",
    "bench", "load_study", "report", "run", "save_report", "verify",
]  # fmt: skip

# Loaded on first use, so that `--help` and the load workers start quickly.
_HOMES = {
    "reporting.export": ("save_report",),
    "reporting.model": ("Report", "report"),
    "reporting.verify": ("Verification", "verify"),
    "results": ("CellResult",),
    "spec": ("Client", "Deployment", "Price", "Settings", "Study", "Sweep", "Workload"),
    "study.api": ("bench", "run"),
    "study.progress": ("Status",),
    "study.reading": ("load_study",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"inferdyno.{home}"), name)
        raise AttributeError(f"module 'inferdyno' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
