"""Continuous batching with chunked prefill, under a closed loop.

Every step gives each running request a token. So while one request lives, the engine takes as many
steps as it has tokens, and fits into them the prompts of all the requests that run beside it.
"""

import math
from typing import Literal

import msgspec

from inferdyno.planner.constants import Constants
from inferdyno.planner.roofline import prompt_attention_s, step_s
from inferdyno.planner.setup import Setup, Traffic
from inferdyno.spec import Slo

Bottleneck = Literal["memory bandwidth", "compute", "cache room", "max_sequences"]


class Speed(msgspec.Struct, frozen=True, kw_only=True):
    """Means."""

    ttft_s: float
    tpot_s: float | None
    e2e_s: float
    bottleneck: Bottleneck
    # How long the last request of the opening wave waits for its first token.
    opening_s: float


def speed_of(setup: Setup, traffic: Traffic, k: Constants) -> Speed:
    prompt, answer, users = traffic.input_tokens, traffic.output_tokens, traffic.concurrency
    context, decodes = prompt + answer / 2, answer - 1
    room = max(1, setup.requests_that_fit(context))
    # Past this, every step is full of prompt tokens, and more users only wait.
    fed = 1 + answer * setup.step_tokens / prompt
    running = min(users, room, setup.sequences, fed)
    others, a_step = running - 1, setup.step_tokens / prompt
    # Only prompts that leave room in a step can share one.
    group = 1 + min(others, k.company * math.sqrt(others), max(0, a_step - 1))
    beside = others * decodes / answer
    step = step_s(setup, k, beside + 1, context)

    def prefill_s(prompts: float) -> float:
        """What each of so many prompts adds to the steps that carry them."""
        steps = max(1, prompts / a_step)
        added = steps * (step_s(setup, k, beside, context, prompt * prompts / steps) - step)
        return max(0, added) / prompts + prompt_attention_s(setup, k, prompt)

    prefill, own_steps = prefill_s(group), max(1, group / a_step)
    life = (decodes + own_steps) * step + running * prefill
    in_the_opening = (running - group) / 2 / traffic.waves
    decoding = decodes * step + (running - group - in_the_opening) * prefill if decodes > 0 else 0
    # A request that finds the engine busy also waits for the step that is under way.
    front = k.request_ms / 1e3 + prompt * k.tokenize_us / 1e6 + step * others / running
    # The opening wave has fewer requests ahead of it than those that follow.
    queueing = life * (users - running) / running * (1 - 0.5 / traffic.waves * bool(decodes))
    e2e = life + max(front, queueing)
    bottleneck: Bottleneck = "compute" if 2 * running * prefill > life else "memory bandwidth"
    if running < min(users, fed):
        bottleneck = "cache room" if running == room else "max_sequences"
    return Speed(
        ttft_s=e2e - decoding,
        tpot_s=decoding / decodes if decodes > 0 else None,
        e2e_s=e2e,
        bottleneck=bottleneck,
        opening_s=front + max(1, running / a_step) * step + running * prefill_s(running),
    )


def missed_target(speed: Speed, traffic: Traffic, slo: Slo) -> str | None:
    """A percentile is taken for the mean, unless it falls within the opening wave."""
    for target, limit_s in slo.items():
        figure, _, statistic = target.partition("_")
        beyond = 0.5 if statistic == "mean" else 1 - int(statistic[1:]) / 100
        ttft = max(speed.ttft_s, speed.opening_s * (1 - beyond * traffic.waves))
        e2e = speed.e2e_s + (ttft - speed.ttft_s) / 2
        seconds = {"ttft": ttft, "tpot": speed.tpot_s or 0, "e2e": e2e}[figure]
        if seconds > limit_s:
            return f"{target} would be {seconds * 1e3:,.1f} ms against {limit_s * 1e3:g} ms"
    return None
