"""What a search found."""

from typing import Any

import msgspec

from inferdyno.decision.gate import Gate
from inferdyno.spec import Settings
from inferdyno.stats import Ratio
from inferdyno.tuning.journal import Trial


class Tuned(msgspec.Struct, frozen=True, kw_only=True):
    """`--json` prints this."""

    # False if nothing met the targets, or the budget ran out before the confirmation.
    ok: bool
    headline: str
    # True only if the fresh measurement showed a gain.
    improved: bool = False
    # Those to ship: the winner's if it was confirmed, and else the starting point's.
    settings: Settings
    # The winner's score over the starting point's, both measured afresh.
    gain: Ratio | None = None
    gate: Gate | None = None
    # For the study's `deployments`.
    entry: dict[str, Any] | None = None
    command: str | None = None
    # What a score is for each of: "dollar an hour", "accelerator" or "replica".
    per: str
    trials: list[Trial]
    # Why each choice that came up was not launched.
    discarded: list[str]
    confirmation: str | None = None


def changes(start: Settings, settings: Settings) -> dict[str, Any]:
    """As a study would write them."""
    ours, theirs = msgspec.structs.asdict(settings), msgspec.structs.asdict(start)
    own = {name: msgspec.to_builtins(v) for name, v in ours.items() if v != theirs[name]}
    if own.get("speculation") and start.speculation:
        # `extends` merges it key by key.
        own["speculation"] = (
            dict.fromkeys(msgspec.to_builtins(start.speculation)) | own["speculation"]
        )
    return own
