"""Which tests an engine cannot be given."""

from inferdyno.engines.protocol import Engine
from inferdyno.spec import Cell
from inferdyno.workloads.series import parts_of


def why_unfair(engine: Engine, cell: Cell) -> str | None:
    parts = parts_of(cell.shape)
    if any(part.api == "completions" for part in parts) and "completions" in engine.cannot:
        return engine.cannot["completions"]
    # Any answer has one token, so that length needs no forcing.
    if any(part.trace or part.output_tokens not in (None, 1) for part in parts):
        return engine.cannot.get("fixed_length")
    return None
