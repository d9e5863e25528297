"""What the kernels need to know of a GPU."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch


@dataclass(frozen=True)
class Card:
    processors: int
    shared_bytes: int

    @classmethod
    def current(cls) -> Card:
        told: Any = torch.cuda.get_device_properties(torch.cuda.current_device())
        return cls(told.multi_processor_count, told.shared_memory_per_block_optin)


@cache
def overlapping(device: torch.device) -> dict[str, bool]:
    """The arguments that let a kernel start before the last has ended, from the H100 on."""
    can = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)
    return {"overlaps": can, "launch_pdl": can}
