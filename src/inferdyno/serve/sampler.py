"""From logits to tokens."""

import random
from collections import defaultdict
from dataclasses import replace

import torch
from torch import Tensor

from inferdyno.serve.scheduler import Work
from inferdyno.serve.sequence import Sampling, Token

# Below this, dividing by the temperature overflows, and the draw is as good as greedy anyway.
_LOWEST_TEMPERATURE = 1e-5
# A draw makes several copies of its logits.
_ROWS_AT_ONCE = 64


def sample(step: list[Work], logits: Tensor, likeliest: Tensor, cap: float | None) -> list[Token]:
    """One token for each row. The draw depends only on the seed and the place in the answer,
    so that neither batching, preemption nor speculation changes what is said."""
    tokens = list(map(Token, likeliest.tolist()))
    sampled = [(work.sequence, n) for work in step for n in range(work.samples)]
    # Rows that are sampled alike go together, since each call waits for the GPU.
    alike: dict[Sampling, list[tuple[int, str]]] = defaultdict(list)
    for row, (sequence, n) in enumerate(sampled):
        sampling = sequence.sampling
        if sampling.temperature >= _LOWEST_TEMPERATURE or sampling.logprobs is not None:
            seed = f"{sampling.seed} {sequence.answer_length + n}"
            alike[replace(sampling, seed=0)].append((row, seed))
    for sampling, members in alike.items():
        for first in range(0, len(members), _ROWS_AT_ONCE):
            rows, seeds = map(list, zip(*members[first : first + _ROWS_AT_ONCE], strict=True))
            own = logits[rows].float()
            own = torch.tanh(own / cap) * cap if cap else own
            if sampling.temperature >= _LOWEST_TEMPERATURE:
                draws = own.new_tensor([[random.Random(seed).random()] for seed in seeds])
                chosen = _draw(own, sampling, draws)
            else:
                chosen = [tokens[row].id for row in rows]
            for row, token in zip(rows, _described(chosen, own, sampling.logprobs), strict=True):
                tokens[row] = token
    return tokens


def _described(chosen: list[int], logits: Tensor, alternatives: int | None) -> list[Token]:
    if alternatives is None:
        return list(map(Token, chosen))
    logprobs = logits.log_softmax(1)
    own = logprobs[range(len(chosen)), chosen].tolist()
    values, tokens = (each.tolist() for each in logprobs.topk(alternatives))
    return [
        Token(token, own[row], tuple(zip(tokens[row], values[row], strict=True)))
        for row, token in enumerate(chosen)
    ]


def _draw(logits: Tensor, sampling: Sampling, draws: Tensor) -> list[int]:
    order = None
    if sampling.top_k or sampling.top_p < 1:
        logits, order = logits.topk(min(sampling.top_k or logits.shape[1], logits.shape[1]))
    # In float32, the sum stops growing before the rarest tokens are reached.
    sums = (logits / sampling.temperature).softmax(1).cumsum(1, dtype=torch.float64)
    last = (sums < sampling.top_p * sums[:, -1:]).sum(1, keepdim=True)
    places = (sums <= draws * sums.gather(1, last)).sum(1, keepdim=True).minimum(last)
    return (places if order is None else order.gather(1, places)).flatten().tolist()
