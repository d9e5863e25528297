from pathlib import Path
from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import (
    AsJson,
    SloOption,
    Text,
    exit_on_error,
    option,
    print_json,
    split_targets,
)


def autoscale(
    run: Annotated[Path, typer.Argument(metavar="DIR")],
    deployment: Annotated[Text, typer.Argument(metavar="[DEPLOYMENT]")] = None,
    slo: SloOption = None,
    max_replicas: Annotated[int, option("N", "What you can afford.")] = 4,
    prometheus: Annotated[Text, option("URL", "Where KEDA reads the engine's metrics.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a concurrency cap and an autoscaler, from a measured wall or latency target."""
    with exit_on_error(as_json):
        from inferdyno.reporting.autoscaler import DEFAULT_PROMETHEUS
        from inferdyno.reporting.sections.autoscaling import as_yaml

        result = inferdyno.autoscale(
            run,
            deployment,
            slo=split_targets(slo),
            max_replicas=max_replicas,
            prometheus=prometheus or DEFAULT_PROMETHEUS,
        )
        if as_json:
            print_json(result)
        else:
            print(as_yaml(result), end="")
