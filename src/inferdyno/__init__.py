"""Launch, measure and compare ways of serving an LLM, and learn which one to ship."""

from importlib import import_module
from typing import TYPE_CHECKING

from inferdyno.errors import DamagedRunError, InferdynoError, InputError
from inferdyno.version import VERSION

if TYPE_CHECKING:
    from inferdyno.catalog.prices import price_list
    from inferdyno.planner.prediction import Prediction
    from inferdyno.planner.shortlist import Shortlist
    from inferdyno.reporting.answers import answers
    from inferdyno.reporting.autoscaler import autoscale
    from inferdyno.reporting.compare import Comparison, compare
    from inferdyno.reporting.export import save_report
    from inferdyno.reporting.model import Report, report
    from inferdyno.reporting.verify import Verification, verify
    from inferdyno.results.cells import CellResult
    from inferdyno.spec import (
        ApiPrice,
        Budget,
        Client,
        Cost,
        Deployment,
        Hardware,
        Patch,
        Price,
        Quality,
        Settings,
        Shape,
        SharedPrefix,
        Speculation,
        Spread,
        Study,
        Sweep,
        Target,
        Task,
        Tuning,
        Workload,
    )
    from inferdyno.study.api import bench, run
    from inferdyno.study.cleaning import cleanup
    from inferdyno.study.evaluation import Evaluation, evaluate, score
    from inferdyno.study.importing import import_runs
    from inferdyno.study.planning import plan
    from inferdyno.study.progress import Status
    from inferdyno.study.reading import load_study
    from inferdyno.study.rendering import render
    from inferdyno.study.schema import study_schema
    from inferdyno.study.suites import suites
    from inferdyno.tuning.api import tune
    from inferdyno.tuning.outcome import Tuned

__version__ = VERSION
__all__ = [
    "ApiPrice", "Budget", "CellResult", "Client", "Comparison", "Cost", "DamagedRunError",
    "Deployment", "Evaluation", "Hardware", "InferdynoError", "InputError", "Patch", "Prediction",
    "Price", "Quality", "Report", "Settings", "Shape", "SharedPrefix", "Shortlist", "Speculation",
    "Spread", "Status", "Study", "Sweep", "Target", "Task", "Tuned", "Tuning", "Verification",
    "Workload", "answers", "autoscale", "bench", "cleanup", "compare", "evaluate", "import_runs",
    "load_study", "plan", "price_list", "render", "report", "run", "save_report", "score",
    "study_schema", "suites", "tune", "verify",
]  # fmt: skip

# Loaded on first use, so that `--help` and the load workers start quickly. The rest is in spec.
_HOMES = {
    "catalog.prices": ("price_list",),
    "planner.prediction": ("Prediction",),
    "planner.shortlist": ("Shortlist",),
    "study.planning": ("plan",),
    "tuning.api": ("tune",),
    "tuning.outcome": ("Tuned",),
    "reporting.answers": ("answers",),
    "reporting.compare": ("Comparison", "compare"),
    "reporting.export": ("save_report",),
    "reporting.model": ("Report", "report"),
    "reporting.verify": ("Verification", "verify"),
    "results.cells": ("CellResult",),
    "study.api": ("bench", "run"),
    "study.evaluation": ("Evaluation", "evaluate", "score"),
    "reporting.autoscaler": ("autoscale",),
    "study.cleaning": ("cleanup",),
    "study.rendering": ("render",),
    "study.importing": ("import_runs",),
    "study.progress": ("Status",),
    "study.reading": ("load_study",),
    "study.schema": ("study_schema",),
    "study.suites": ("suites",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'inferdyno' has no attribute '{name}'")
        home = next((home for home, names in _HOMES.items() if name in names), "spec")
        return getattr(import_module(f"inferdyno.{home}"), name)

    def __dir__() -> list[str]:
        return __all__
