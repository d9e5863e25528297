"""Generated prompts: their planted answers, their sizes and their variety."""

import json
import re

import pytest
from pytest import approx

from inferdyno.measuring.probe import _ruler_for, _sized
from inferdyno.spec import Shape
from inferdyno.workloads.draft import text_of
from inferdyno.workloads.generators import GENERATORS, generate
from inferdyno.workloads.series import Series
from inferdyno.workloads.tokenizer import token_counter


def guessable_share(text):
    """How often an n-gram drafter would be right: the last 3 words came before, with this next."""
    words, following, right = re.findall(r"\w+", text.lower()), {}, 0
    for *context, word in zip(words, words[1:], words[2:], words[3:], strict=False):
        right += following.get(tuple(context)) == word
        following[tuple(context)] = word
    return right / len(words)


@pytest.mark.parametrize("name", GENERATORS)
def test_the_seed_decides_the_prompt(name):
    first, again, other = (generate(name, seed, 0, 3000) for seed in (1, 1, 2))
    assert first == again != other
    assert not re.search(r"\{\w+\}", first.prompt)


@pytest.mark.parametrize("characters", [0, 7000, 100_000])
def test_each_planted_fact_is_in_the_customers_turn_that_the_answer_names(characters):
    for index in range(10):
        case = generate("profile-sources", 0, index, characters)
        assert json.dumps(case.schema) in case.prompt
        assert len(case.expected["facts"]) >= 3
        for fact in case.expected["facts"]:
            [turn] = re.findall(rf"^\[{fact['source_turn']}\] Customer: .*", case.prompt, re.M)
            assert fact["value"].lower() in turn.lower()


def test_prior_learning_is_said_again_and_is_not_in_the_answer():
    case = generate("deduplicate", 0, 0, 50_000)
    known = json.loads(re.search("Known already: (.*)", case.prompt)[1])
    history = case.prompt.partition("Session 1")[2].lower()
    assert known and "session 2" in history
    assert all(fact["value"].lower() in history for fact in known + case.expected["facts"])
    assert not {f["attribute"] for f in known} & {f["attribute"] for f in case.expected["facts"]}


def test_the_event_is_the_only_one_with_a_date():
    case = generate("event-summary", 0, 0, 50_000)
    assert re.findall(r"\d{4}-\d\d-\d\d", case.prompt) == [case.expected["valid_until"]]


def test_a_listings_label_follows_from_its_rules():
    labels = []
    for index in range(100):
        case = generate("compliance", 0, index, 8000)
        category = re.search("Category: (.*)", case.prompt)[1]
        ingredients = re.search(r"Ingredients: (.*?)\.", case.prompt)[1].split(", ")
        rules = re.findall(r"^\d+\. .*", case.prompt.lower(), re.M)
        barred = any(category in rule and each in rule for rule in rules for each in ingredients)
        assert case.expected == ("Prohibit" if barred else "Allow")
        labels.append(case.expected)
    assert 35 < labels.count("Allow") < 65


def test_a_hundred_chat_prompts_differ():
    assert len({generate("chat", 0, index, 0).prompt for index in range(100)}) == 100


def test_the_longest_prompt_is_hard_to_guess():
    assert guessable_share(generate("deduplicate", 0, 0, 125_000).prompt) < 0.06


def test_it_is_no_easier_to_guess_than_what_people_write(public_data):
    rows = map(json.loads, (public_data / "gsm8k/test.jsonl").read_text().splitlines())
    human = " ".join(f"{row['question']} {row['answer']}" for row in rows)[:125_000]
    assert guessable_share(generate("deduplicate", 0, 0, 125_000).prompt) <= guessable_share(human)


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        (None, 64),
        (None, 32_000),
        ("profile", 2298),
        ("profile-sources", 20_553),
        ("deduplicate", 31_411),
        ("event-summary", 29_469),
        ("compliance", 4000),
        ("policy-brief", 500),
    ],
)
def test_sizes_by_a_real_vocabulary(model_folder, name, tokens):
    def count(series, index=0):
        return 30 + token_counter(str(model_folder))(text_of(series.open()(index).messages))

    shape = Shape(prompts=name, input_tokens=tokens)
    series = Series(
        shape=shape, rulers=(_ruler_for(shape, lambda kind, units: count(_sized(kind, units, 0))),)
    )
    assert count(series) == approx(tokens, rel=0.03 if name == "compliance" else 0.01)
    assert [count(series, index) for index in range(1, 4)] == approx(
        [tokens] * 3, rel=0.05 if name else 0
    )
