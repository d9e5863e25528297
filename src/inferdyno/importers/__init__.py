"""Other tools' results and published tables, under this tool's definitions."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

from inferdyno.errors import InputError
from inferdyno.importers import aiperf, guidellm, inference_perf, table, vllm
from inferdyno.importers.entry import Entry
from inferdyno.importers.fields import Fields
from inferdyno.readers.json_rows import json_rows

# guidellm saves every request and its answer in one object.
_LARGEST_RESULT = 2**30
# Each by a key that only its results have.
_READERS: dict[str, Callable[[Fields], Iterable[Entry]]] = {
    "total_output_tokens completed": vllm.read,
    "input_config": aiperf.read_summary,
    "benchmarks": guidellm.read,
    "load_summary successes": inference_perf.read,
}


def read_results(path: Path) -> list[Entry]:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name the result files in it")
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return table.read(path)
    if not (entries := list(_from_json(path))):
        raise InputError(f"{path} holds no result")
    return entries


def _from_json(path: Path) -> Iterator[Entry]:
    objects = (Fields(row) for row in json_rows(path, _LARGEST_RESULT))
    for fields in objects:
        if fields.has("metadata.request_start_ns"):
            yield aiperf.read_requests(fields, chain([fields], objects))
            return
        read = next((f for keys, f in _READERS.items() if all(map(fields.has, keys.split()))), None)
        if read is None:
            raise fields.row.error(
                "not a result of vllm bench serve, SGLang, aiperf, guidellm or inference-perf"
            )
        yield from read(fields)
