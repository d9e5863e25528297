"""The scheduler and the pages, against a model that only checks what it is given to read."""

import random
from array import array

import pytest

from inferdyno.serve.pages import PagePool, pages_for, pages_of_window
from inferdyno.serve.scheduler import Scheduler
from inferdyno.serve.sequence import PAGE, Sequence, Token


def next_token(tokens):
    return hash(tuple(tokens[-3:])) % 3


class CheckingModel:
    """Each slot holds a digest of its token and all before it, as real keys do."""

    def __init__(self, pools):
        self.pools, self.tables, self.slots = pools, {p: {} for p in pools}, {p: {} for p in pools}

    def run(self, step):
        for pool in self.pools:
            self.tables[pool] |= pool.changes
            pool.changes.clear()
        texts = [[*w.sequence.tokens[: w.sequence.computed], *w.tokens] for w in step]
        for pool in self.pools:
            for work, text in zip(step, texts, strict=True):
                for place in range(work.sequence.computed, len(text)):
                    self.slots[pool][self.slot(pool, work, place)] = text[: place + 1]
            for work, text in zip(step, texts, strict=True):
                first = max(0, work.sequence.computed - (pool.window or 10**9) + 1)
                for place in range(first, len(text)):
                    assert self.slots[pool][self.slot(pool, work, place)] == text[: place + 1]
        return [
            [Token(next_token(text[: len(text) - back])) for back in reversed(range(work.samples))]
            for work, text in zip(step, texts, strict=True)
        ]

    def slot(self, pool, work, place):
        page = self.tables[pool][work.sequence.lane, place // PAGE]
        assert 0 < page <= pool.capacity
        return page, place % PAGE


@pytest.mark.parametrize("seed", range(60))
def test_any_traffic_reads_only_its_own_keys_ends_and_leaves_every_page_free(seed):
    draw = random.Random(seed)
    context, budget, lanes = 160, draw.choice([1, 7, 32, 200]), draw.choice([1, 3, 8])
    room = draw.choice([context, 250, 2000])
    windows = draw.choice([[None], [20], [None, 33], [16, None]])
    pools = [PagePool(w, pages_of_window(room, w, context, budget)) for w in windows]
    scheduler = Scheduler(pools, lanes, budget, draw.choice([0, 4]), draw.random() < 0.8)
    model, openings = CheckingModel(pools), [draw.choices(range(3), k=120) for _ in range(2)]
    unsent, sent = [], []
    for _ in range(12):
        prompt = [*draw.choice(openings)[: draw.randrange(120)], draw.randrange(3)]
        unsent.append(Sequence(array("i", prompt), draw.randint(1, context - len(prompt))))
    while unsent or scheduler.running or scheduler.waiting:
        if unsent and draw.random() < 0.2:
            sent.append(unsent.pop())
            scheduler.waiting.append(sent[-1])
        if sent and draw.random() < 0.01:
            scheduler.remove(draw.choice(sent))
        step = scheduler.plan()
        assert step or not (scheduler.running or scheduler.waiting)
        assert sum(len(work.tokens) for work in step) <= budget and len(step) <= lanes
        for work, sampled in zip(step, model.run(step), strict=True):
            scheduler.advance(work, sampled)
    for each in sent:
        tokens = each.tokens.tolist()
        assert all(
            tokens[n] == next_token(tokens[:n]) for n in range(each.prompt_length, len(tokens))
        )
        assert each.answer_length == each.max_tokens or not each.finish
    assert [pool.free for pool in pools] == [pool.capacity for pool in pools]
    assert scheduler.counters.requests == len(sent)


def run_alone(scheduler, sequence):
    """The most pages that it held in each pool."""
    most = [0] * len(scheduler.pools)
    scheduler.waiting.append(sequence)
    while not sequence.finish:
        [work] = scheduler.plan()
        most = [max(n, p.capacity - p.free) for n, p in zip(most, scheduler.pools, strict=True)]
        scheduler.advance(work, [Token(0)] * work.samples)
    return most


def test_pages_that_leave_the_window_are_freed():
    scheduler = Scheduler([PagePool(None, 100), PagePool(32, 100)], 1, 16, 0, True)
    whole, windowed = run_alone(scheduler, Sequence(array("i", range(800)), 200))
    assert (whole, windowed) == (pages_for(999), 3)


def test_a_salt_or_a_reset_keeps_a_prefix_from_being_found():
    scheduler = Scheduler([PagePool(None, 100)], 1, 64, 0, True)

    def cached(salt=b""):
        run_alone(scheduler, sequence := Sequence(array("i", range(40)), 1, salt=salt))
        return sequence.cached_tokens

    assert [cached(), cached(), cached(b"other"), cached(b"other")] == [0, 32, 0, 32]
    scheduler.pools[0].forget()
    assert cached() == 0


@pytest.mark.parametrize(
    ("tokens", "guess"),
    [
        ([1, 2, 3, 4, 5, 9, 1, 2], [3, 4, 5]),
        ([7, 1, 2, 8, 8, 8, 1, 2, 9, 9, 7, 1, 2], [8, 8, 8]),
        ([5, 5, 5], [5, 5, 5]),
        ([1, 2, 3, 2], []),
        # The same bytes, out of step with the tokens.
        ([1 << 8, 2 << 8, 0, 9, 1, 2], []),
        ([4], []),
    ],
)
def test_a_guess_is_what_followed_the_longest_match(tokens, guess):
    assert Sequence(array("i", tokens), 9).guess(3) == guess
