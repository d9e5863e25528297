"""The kinds of task, by name."""

from inferdyno.quality.protocol import TaskKind
from inferdyno.quality.tasks import (
    agreement,
    classification,
    extraction,
    function,
    gsm8k,
    matching,
    numeric,
    structured,
    tool_calls,
)

TASKS: dict[str, TaskKind] = {
    "gsm8k": gsm8k.KIND,
    "extraction": extraction.KIND,
    "classification": classification.KIND,
    "agreement": agreement.KIND,
    "exact": matching.EXACT,
    "pattern": matching.PATTERN,
    "numeric": numeric.KIND,
    "json_schema": structured.KIND,
    "tool_call": tool_calls.KIND,
    "python": function.KIND,
}
