"""In float32, the engine's greedy answers are transformers' own, however it comes to them."""

import pytest
from tiny import FAMILIES, WINDOW, engine_for, finish, generate, prompt_of, reference, submit
from transformers import AutoTokenizer

from inferdyno.serve.sequence import Sequence
from inferdyno.spec import Speculation

COUNT = 20


@pytest.fixture(params=[*FAMILIES, pytest.param("real", marks=pytest.mark.real_engine)])
def case(request, tiny_model):
    """A model, and prompts that begin within its window, at its edge and well past it."""
    if request.param != "real":
        return tiny_model(request.param), [prompt_of(n) for n in (1, WINDOW - 1, 48, 150)]
    folder = str(request.getfixturevalue("model_folder"))
    texts = ["Name a colour.", "Repeat this twice: the quick brown fox jumps over the lazy dog."]
    encode = AutoTokenizer.from_pretrained(folder).apply_chat_template
    chats = [[{"role": "user", "content": text}] for text in texts]
    return folder, encode(chats, add_generation_prompt=True, return_dict=False)


def test_alone_then_batched_after_a_prefix_hit(case):
    folder, prompts = case
    expected, engine = reference(folder, prompts, COUNT), engine_for(folder)
    assert len({token for answer in expected for token in answer}) > 10
    assert [generate(engine, [prompt], COUNT)[0] for prompt in prompts] == expected

    # The same again, and a conversation's next turn, which takes in the answer too.
    again = [submit(engine, prompt, COUNT) for prompt in prompts]
    turn = submit(engine, prompts[-1] + expected[-1][:-2], 2)
    assert finish(engine, [*again, turn]) == [*expected, expected[-1][-2:]]
    for each in (*again, turn):
        assert each.cached_tokens == (each.prompt_length - 1) // 16 * 16


def test_batched_and_chunked(case):
    folder, prompts = case
    engine = engine_for(folder, max_batched_tokens=13, prefix_caching=False)
    assert generate(engine, prompts, COUNT) == reference(folder, prompts, COUNT)
    assert engine.scheduler.counters.cached_tokens == 0


@pytest.mark.parametrize("prefix_caching", [False, True])
def test_after_preemption(case, prefix_caching):
    folder, prompts = case
    # In chunks, so that the pages that are left can still hold any one request.
    engine = engine_for(folder, prefix_caching=prefix_caching, max_batched_tokens=48)
    sequences = [submit(engine, prompt, COUNT) for prompt in prompts]
    while not all(each.answer_length for each in sequences):
        engine.step()
    # As if other requests had taken every page that is left.
    for pool in engine.scheduler.pools:
        pool.forget()
        pool._blank.clear()
    assert finish(engine, sequences) == reference(folder, prompts, COUNT)
    assert engine.scheduler.counters.preemptions > 0


@pytest.mark.parametrize("guesser", ["the text", "an oracle"])
def test_with_speculation(case, guesser, monkeypatch):
    folder, prompts = case
    # Its answers come up in the prompt, though a random model will not repeat them.
    prompts = [*prompts, prompts[-1] + reference(folder, prompts, COUNT)[-1] + prompts[-1][-8:]]
    expected = reference(folder, prompts, COUNT)

    def right_but_for_the_last(sequence, count):
        answer = expected[prompts.index(sequence.tokens[: sequence.prompt_length].tolist())]
        return [*answer[sequence.answer_length :][: count - 1], 2]

    if guesser == "an oracle":
        monkeypatch.setattr(Sequence, "guess", right_but_for_the_last)
    engine = engine_for(folder, speculation=Speculation(ngram=4))
    assert generate(engine, prompts, COUNT) == expected
    counters = engine.scheduler.counters
    assert guesser == "the text" or 0 < counters.accepted_tokens < counters.drafted_tokens
