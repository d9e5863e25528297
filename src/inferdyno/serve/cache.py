"""The keys and values themselves, and the tables that say where each sequence's are."""

import torch
from torch import Tensor

from inferdyno.serve.attention import LayerShape
from inferdyno.serve.options import Options
from inferdyno.serve.pages import PagePool, pages_for
from inferdyno.serve.sequence import PAGE
from inferdyno.serve.sizing import CacheSize


class Cache:
    def __init__(self, shapes: list[LayerShape], size: CacheSize, options: Options) -> None:
        self.shapes, self.context, device = shapes, size.context, options.device
        self.pools = [PagePool(window, pages) for window, pages in size.pages.items()]
        # For each window: the page of each lane's each page number.
        rows, columns = options.max_sequences + 1, pages_for(size.context)
        self.tables = {
            window: torch.zeros((rows, columns), dtype=torch.int32, device=device)
            for window in size.pages
        }
        # For each layer: (slot, key or value, head, size). Nothing is read before it is written.
        self.entries: list[Tensor] = []
        for number, shape in enumerate(shapes):
            layout = ((size.pages[shape.window] + 1) * PAGE, 2, shape.kv_heads, shape.head_size)
            self.entries.append(
                torch.empty(layout, dtype=options.cache_dtype, device=device)
                if shape.source == number
                else self.entries[shape.source]
            )

    def update_tables(self) -> None:
        for pool in self.pools:
            if pool.changes:
                table = self.tables[pool.window]
                rows = [(lane, number, page) for (lane, number), page in pool.changes.items()]
                lanes, numbers, pages = torch.tensor(rows, dtype=torch.int32, device=table.device).T
                table[lanes, numbers] = pages
                pool.changes.clear()

    def slots_of(self, window: int | None, lanes: Tensor | int, positions: Tensor) -> Tensor:
        return self.tables[window][lanes, positions // PAGE].long() * PAGE + positions % PAGE

    def read(self, layer: int, slots: Tensor) -> Tensor:
        stored = self.entries[layer]
        return _indexable(stored).index_select(0, slots).view(stored.dtype)


def _indexable(entries: Tensor) -> Tensor:
    """PyTorch cannot index FP8 on every device."""
    return entries.view(torch.uint8) if entries.itemsize == 1 else entries
