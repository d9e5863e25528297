"""What a study asks of a target, for each deployment that it launches."""

from collections.abc import Mapping
from pathlib import Path

from inferdyno.engines import ENGINES
from inferdyno.records import Instance
from inferdyno.spec import Study
from inferdyno.study.cells import shapes_of
from inferdyno.targets.protocol import Order
from inferdyno.workloads.prompt_files import files_in
from inferdyno.workloads.series import is_file, parts_of


def order_for(study: Study, name: str, prices: Mapping[str, Instance]) -> Order:
    deployment = study.deployments[name]
    return Order(
        study=study.name,
        name=name,
        deployment=deployment,
        engine=ENGINES[deployment.engine or ""],
        client=study.client,
        instance=prices.get(deployment.hardware.instance or ""),
        files=_files_of(study, deployment.tokenizer) if deployment.on_a_cluster else (),
    )


def _files_of(study: Study, tokenizer: str | None) -> tuple[Path, ...]:
    shapes = (shape for each in study.workloads.values() for shape in shapes_of(each).values())
    parts = [part for shape in shapes for part in parts_of(shape)]
    files = [Path(part.trace) for part in parts if part.trace]
    files += [
        file for part in parts if is_file(part) for file in files_in(Path(part.prompts or ""))
    ]
    if tokenizer and (path := Path(tokenizer)).is_absolute():
        files.append(path / "tokenizer.json" if path.is_dir() else path)
    return tuple(dict.fromkeys(files))
