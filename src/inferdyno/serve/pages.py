"""Which pages of the cache are whose. It holds no tensor."""

from collections import OrderedDict
from dataclasses import dataclass, field

from inferdyno.serve.sequence import PAGE, Sequence


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


@dataclass
class _Holding:
    # From page number `first` of the sequence on. Earlier ones have left the window.
    pages: list[int] = field(default_factory=list)
    first: int = 0
    named: int = 0

    @property
    def end(self) -> int:
        return self.first + len(self.pages)


class PagePool:
    """For all layers that have one window. Page 0 is never handed out: padding writes to it."""

    def __init__(self, window: int | None, capacity: int) -> None:
        self.window, self.capacity = window, capacity
        # Entries of the page table that the device has yet to learn: (lane, number) to page.
        self.changes: dict[tuple[int, int], int] = {}
        # The last one freed is used first, so that a CPU touches no more memory than it must.
        self._blank = list(range(capacity, 0, -1))
        # Pages that only the prefix cache holds, the longest unused first.
        self._idle: OrderedDict[int, None] = OrderedDict()
        self._users = [0] * (capacity + 1)
        self._page_named: dict[bytes, int] = {}
        self._name_of: dict[int, bytes] = {}
        self._holdings: dict[Sequence, _Holding] = {}

    @property
    def free(self) -> int:
        return len(self._blank) + len(self._idle)

    def first_needed(self, computed: int) -> int:
        """The number of the earliest page that the next token attends to."""
        return max(0, computed - self.window + 1) // PAGE if self.window else 0

    def longest_hit(self, sequence: Sequence, most: int) -> int:
        """The most pages, up to `most`, after which it could go on from the cache."""
        hit = unbroken = 0
        for number in range(most):
            if sequence.page_name(number) not in self._page_named:
                if self.window is None:
                    break
                unbroken = number + 1
            elif unbroken <= self.first_needed((number + 1) * PAGE):
                hit = number + 1
        return hit

    def admit(self, sequence: Sequence) -> None:
        """Takes the cached pages for what it is said to have computed."""
        first, end = self.first_needed(sequence.computed), sequence.computed // PAGE
        self._holdings[sequence] = _Holding(first=first, named=end)
        for number in range(first, end):
            page = self._page_named[sequence.page_name(number)]
            self._idle.pop(page, None)
            self._give(sequence, page)

    def cost_of_admitting(self, sequence: Sequence, computed: int, most_at_once: int) -> int:
        """The free pages that it will take until its prompt is done."""
        numbers = range(self.first_needed(computed), computed // PAGE)
        revived = sum(self._page_named[sequence.page_name(n)] in self._idle for n in numbers)
        whole = revived + pages_for(len(sequence.tokens)) - computed // PAGE
        return min(whole, pages_in_window(self.window, most_at_once)) if self.window else whole

    def shortfall(self, sequence: Sequence, length: int) -> int:
        return pages_for(length) - self._holdings[sequence].end - self.free

    def grow(self, sequence: Sequence, length: int) -> None:
        for _ in range(pages_for(length) - self._holdings[sequence].end):
            if self._blank:
                page = self._blank.pop()
            else:
                page = self._idle.popitem(last=False)[0]
                del self._page_named[self._name_of.pop(page)]
            self._give(sequence, page)

    def offer(self, sequence: Sequence) -> None:
        """Lets later sequences find the pages that it has filled."""
        holding = self._holdings[sequence]
        for number in range(holding.named, sequence.computed // PAGE):
            name, page = sequence.page_name(number), holding.pages[number - holding.first]
            if self._page_named.setdefault(name, page) == page:
                self._name_of[page] = name
            holding.named = number + 1

    def slide(self, sequence: Sequence) -> None:
        holding = self._holdings[sequence]
        if behind := self.first_needed(sequence.computed) - holding.first:
            self._take_back(holding.pages[:behind])
            holding.pages, holding.first = holding.pages[behind:], holding.first + behind

    def release(self, sequence: Sequence) -> None:
        # The end goes first, since it is of no use without what comes before it.
        self._take_back(self._holdings.pop(sequence).pages[::-1])

    def forget(self) -> None:
        self._blank += self._idle
        for table in (self._idle, self._page_named, self._name_of):
            table.clear()

    def _give(self, sequence: Sequence, page: int) -> None:
        holding = self._holdings[sequence]
        self.changes[sequence.lane, holding.end] = page
        holding.pages.append(page)
        self._users[page] += 1

    def _take_back(self, pages: list[int]) -> None:
        for page in pages:
            self._users[page] -= 1
            if self._users[page] == 0 and page in self._name_of:
                self._idle[page] = None
            elif self._users[page] == 0:
                self._blank.append(page)


def pages_in_window(window: int, new_tokens: int) -> int:
    """The most that one sequence holds in one step: both ends may lie within a page."""
    return pages_for(window + new_tokens) + 1


def pages_of_window(tokens: int, window: int | None, usual_tokens: int, step_tokens: int) -> int:
    """What layers with this window need, beside room for `tokens` in those that have none."""
    whole = pages_for(tokens)
    if window is None:
        return whole
    for_each_request = -(-tokens // usual_tokens) * pages_in_window(window, 0)
    return min(whole, for_each_request + pages_in_window(0, step_tokens))
