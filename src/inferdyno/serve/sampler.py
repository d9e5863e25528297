"""From logits to tokens."""

import random

import torch
from torch import Tensor

from inferdyno.serve.scheduler import Work
from inferdyno.serve.sequence import Sampling, Token

# Below this, dividing by the temperature overflows, and the draw is as good as greedy anyway.
_LOWEST_TEMPERATURE = 1e-5


def sample(work: Work, logits: Tensor, likeliest: list[int], cap: float | None) -> list[Token]:
    """One token for each row. The draw depends only on the seed and the place in the answer,
    so that neither batching, preemption nor speculation changes what is said."""
    sampling, place = work.sequence.sampling, work.sequence.answer_length
    logits = logits.float()
    if cap:
        logits = torch.tanh(logits / cap) * cap
    chosen = likeliest
    if sampling.temperature >= _LOWEST_TEMPERATURE:
        draws = [random.Random(f"{sampling.seed} {place + n}").random() for n in range(len(logits))]
        chosen = _draw(logits, sampling, logits.new_tensor(draws)[:, None])
    if sampling.logprobs is None:
        return list(map(Token, chosen))
    logprobs = logits.log_softmax(1)
    own = logprobs[range(len(chosen)), chosen].tolist()
    values, tokens = (each.tolist() for each in logprobs.topk(sampling.logprobs))
    return [
        Token(token, own[row], tuple(zip(tokens[row], values[row], strict=True)))
        for row, token in enumerate(chosen)
    ]


def needs_logits(sampling: Sampling) -> bool:
    return sampling.temperature >= _LOWEST_TEMPERATURE or sampling.logprobs is not None


def _draw(logits: Tensor, sampling: Sampling, draws: Tensor) -> list[int]:
    order = None
    if sampling.top_k or sampling.top_p < 1:
        logits, order = logits.topk(min(sampling.top_k or logits.shape[1], logits.shape[1]))
    # In float32, the sum stops growing before the rarest tokens are reached.
    sums = (logits / sampling.temperature).softmax(1).cumsum(1, dtype=torch.float64)
    last = (sums < sampling.top_p * sums[:, -1:]).sum(1, keepdim=True)
    places = (sums <= draws * sums.gather(1, last)).sum(1, keepdim=True).minimum(last)
    return (places if order is None else order.gather(1, places)).flatten().tolist()
