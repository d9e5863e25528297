"""The settings that may be tried."""

import math
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from inferdyno.engines import ENGINES
from inferdyno.errors import InputError
from inferdyno.host import observe_host
from inferdyno.readers.convert import Converter
from inferdyno.readers.tree import key_name, tree_of
from inferdyno.spec import Cell, Deployment, Price, Settings, Speculation, Study
from inferdyno.study.cells import cells_of
from inferdyno.study.foresight import accelerator_of

# One value of each axis, by its place.
Choice = tuple[int, ...]
# These change the answers.
LOSSY = ("dtype", "quantization", "kv_cache")
_MOST_CHOICES = 20_000


@dataclass(frozen=True)
class Space:
    start: Deployment
    axes: dict[str, tuple[Any, ...]]

    @property
    def sizes(self) -> list[int]:
        return [len(values) for values in self.axes.values()]

    @property
    def ordered(self) -> list[bool]:
        return [all(map(_is_number, values)) for values in self.axes.values()]

    def deployment(self, choice: Choice) -> Deployment:
        chosen = {name: own[at] for (name, own), at in zip(self.axes.items(), choice, strict=True)}
        # The same launch as the start's, so it must not count as another.
        if "tensor_parallel" in chosen and {
            chosen["tensor_parallel"],
            self.start.settings.tensor_parallel,
        } == {None, 1}:
            del chosen["tensor_parallel"]
        deployment = replace(self.start, settings=replace(self.start.settings, **chosen))
        count, before = deployment.settings.tensor_parallel or 1, self.start.claimed_gpus
        if "tensor_parallel" not in chosen or count == (before or 1):
            return deployment
        hardware, price = deployment.hardware, deployment.price
        return replace(
            deployment,
            hardware=replace(hardware, accelerators=count, gpus=hardware.gpus[:count]),
            price=price and Price(usd_per_hour=price.usd_per_hour * count / (before or 1)),
        )


def space_of(study: Study, start: Deployment) -> Space:
    axes = _declared(study, start) or _usual(study, start)
    if not axes:
        raise InputError(
            f"tune.space: {start.engine} has nothing to tune by default; name settings"
        )
    space = Space(start, axes)
    if math.prod(space.sizes) > _MOST_CHOICES:
        raise InputError(f"tune.space: over {_MOST_CHOICES:,} combinations; list fewer values")
    return space


def _declared(study: Study, start: Deployment) -> dict[str, tuple[Any, ...]]:
    axes = {}
    for written, values in study.tune.space.items():
        converter, name = Converter(), key_name(written)
        each = [converter.convert(tree_of({name: value}), Settings) for value in values]
        causes = [problem.cause for problem in converter.problems] or _refusals(start, each)
        for cause in causes:
            raise InputError(f"tune.space.{written}: {cause}")
        axes[name] = _in_order([getattr(settings, name) for settings in each])
    return axes


def _usual(study: Study, start: Deployment) -> dict[str, tuple[Any, ...]]:
    cells, cores = [each for each in cells_of(study) if each.ranked], observe_host().cores
    on_a_cpu = not (accelerator_of(start) or start.claimed_gpus)
    wanted: dict[str, list[Any]] = {
        "max_sequences": _sequences(cells),
        "max_batched_tokens": [128, 512, 2048] if on_a_cpu else [1024, 2048, 4096, 8192, 16384],
        "continuous_batching": [False, True] if start.engine == "transformers" else [],
    }
    if on_a_cpu and not start.on_a_cluster:
        wanted["threads"] = [max(1, cores // 2), cores]
    elif not on_a_cpu:
        wanted["memory_share"] = [0.9, 0.95]
    # Past its natural end a model repeats itself, which flatters speculation.
    if not any(each.shape.output_tokens for each in cells):
        wanted["speculation"] = [None, Speculation(ngram=4)]
    if study.quality:
        wanted |= {name: [None, "fp8", "int8"] for name in ("quantization", "kv_cache")}
    axes = {}
    for name, values in wanted.items():
        taken = [v for v in values if not _refusals(start, [Settings(**{name: v})])]
        own = getattr(start.settings, name)
        axes[name] = _in_order(taken + [own] * (own is not None))
    return {name: values for name, values in axes.items() if len(values) > 1}


def _sequences(cells: list[Cell]) -> list[int]:
    """More than the highest concurrency changes nothing."""
    levels = [each.load.concurrency for each in cells]
    top = max(filter(None, levels)) if levels and all(levels) else 256
    return [max(1, top // share) for share in (4, 2, 1)]


def _refusals(start: Deployment, tried: list[Settings]) -> list[str]:
    engine = ENGINES[start.engine or ""]
    return [cause for settings in tried for _, cause in engine.refused(settings)]


def _in_order(values: list[Any]) -> tuple[Any, ...]:
    unique = list(dict.fromkeys(values))
    return tuple(sorted(unique) if all(map(_is_number, unique)) else unique)


def _is_number(value: object) -> bool:
    return type(value) in (int, float)
