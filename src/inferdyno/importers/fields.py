"""The values of another tool's JSON, by dotted paths. Of several paths, the first found counts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from inferdyno.readers.rows import Row
from inferdyno.stats import PERCENTILES, Percentiles, Values

_LARGEST = 1e19


@dataclass(frozen=True)
class Fields:
    row: Row

    def raw(self, *paths: str) -> Any:
        for path in paths:
            value = self.row.value
            for key in path.split("."):
                if isinstance(value, list):
                    value = value[0] if value else None
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None:
                return value
        return None

    def has(self, path: str) -> bool:
        return self.raw(path) is not None

    def within(self, *paths: str) -> Fields:
        return Fields(self.row._replace(value=self.raw(*paths)))

    def each(self, *paths: str) -> list[Fields]:
        items = self.raw(*paths)
        return [
            Fields(self.row._replace(value=v)) for v in (items if isinstance(items, list) else ())
        ]

    def text(self, *paths: str) -> str | None:
        value = self.raw(*paths)
        value = value[0] if isinstance(value, list) and value else value
        return None if value is None or isinstance(value, dict | list) else str(value)[:500]

    def number(self, *paths: str) -> float | None:
        """None for infinity and NaN too, by which these tools mean no limit and no value."""
        if (value := self.raw(*paths)) is None:
            return None
        try:
            number = float(value)
        except TypeError, ValueError, OverflowError:
            number = -1
        if number < 0 or _LARGEST < number < math.inf:
            raise self.row.error(f"{paths[0]} must be a number from 0 up, not '{str(value)[:40]}'")
        return number if math.isfinite(number) else None

    def count(self, *paths: str) -> int | None:
        number = self.number(*paths)
        return None if number is None else round(number)

    def numbers(self, path: str) -> Values:
        try:
            numbers = np.array(self.raw(path) or (), np.float64).reshape(-1)
        except TypeError, ValueError, OverflowError:
            raise self.row.error(f"{path} must be a list of numbers") from None
        if (abs(numbers) > _LARGEST).any():
            raise self.row.error(f"{path} holds a number that is out of range")
        return numbers

    def percentiles(
        self, paths_of: Callable[[str], Sequence[str]], factor: float = 1
    ) -> Percentiles:
        """`paths_of` gives the paths of a statistic, under each name that it goes by."""
        other_names = {"mean": "avg", "p50": "median"}
        values = (
            self.number(*paths_of(name), *paths_of(other_names.get(name, name)))
            for name in ("mean", *PERCENTILES)
        )
        return Percentiles(*(value and value * factor for value in values))
