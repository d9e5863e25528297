"""Reading an answer, and marking it."""

import json
import random
import re
from pathlib import Path

import pytest

from inferdyno import InputError, Task
from inferdyno.quality.numbers import final_number
from inferdyno.quality.paper import prepare
from inferdyno.quality.scoring import score_answers
from inferdyno.records import Sample, ToolCall, Transcript


def marked(paper, answers):
    """Each answer is a text, or a list of tool calls."""
    samples = {}
    for label, answer in zip(paper.labels, answers, strict=True):
        said = Transcript(answer) if isinstance(answer, str) else Transcript(tool_calls=answer)
        samples[label.key] = Sample(0, label.key, 0, 0, said=said)
    return score_answers(paper.labels, paper.marker, samples)


def paper_of(kind, *rows, **keys):
    lines = [json.dumps({"prompt": f"question {n}"} | row) for n, row in enumerate(rows)]
    Path("data.jsonl").write_text("\n".join(lines))
    return prepare(Task(task=kind, data="data.jsonl", **keys))


def score_of(kind, row, answer, **keys):
    [score] = marked(paper_of(kind, row, **keys), [answer])
    return score.score if score.outcome == "marked" else score.outcome


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("So she earns $29.00.", 29),
        ("Answer: 70,000", 70000),
        (r"Answer: \$460", 460),
        ("For example #### 5\nand so on.\n#### 18", 18),
        ("3 + 15\n**Answer: 18**", 18),
        ("**Final Answer:** $1,234.50 for 3 days", 1234.5),
        ("**Answer**:\n\n18", 18),
        ("The final answer is 18 (9 eggs at $2 each).", 18),
        ("The answer is 9 * 2 = 18.", 18),
        ("Answer: 18, since 9 * 2 = 18 and 3 + 4 = 7", 18),
        ("Answer: 18\nCheck: 16 - 3 - 4 = 9", 18),
        ("Answer: 12\nWait, that is wrong.\nAnswer: 18", 18),
        ("Answer: 18\n\nI hope this answer is clear.", 18),
        ("The answer is 18.\n\nCheck that the answer is right: 9 * 2 is more than 17", 18),
        (r"so \boxed{70{,}000} in 2 years", 70000),
        (r"$\boxed{\$1\,250}$", 1250),
        (r"\boxed{\text{18 dollars}}", 18),
        (r"\boxed{-\dfrac{3}{4}}", -0.75),
        (r"Answer: \(\frac{36}{2}\)", 18),
        (r"Answer: 2\frac{1}{2}", 2.5),
        (r"Answer: $1.8 \times 10^{3}$", 1800),
        ("Answer: 1 1/2 hours", 1.5),
        ("Answer: 70 000", 70000),
        ("Answer: \u22123", -3),
        ("Answer: -$3", -3),
        ("Answer: .5", 0.5),
        ("Answer: 25%", 25),
        ("Answer: USD18", 18),
        ("Answer: 1.5 million", 1_500_000),
        ("Answer: 5 km", 5),
        ("Answer: 48 m^2", 48),
        ("The area is 48 m^2", 48),
        ("Answer: twenty-one", 21),
        ("The answer is one hundred and five.", 105),
        ("Eighteen.", 18),
        ("<answer>18</answer> after 3 steps", 18),
        ('{"reasoning": "9 * 2", "answer": 18, "confidence": 0.9}', 18),
        ("#### 1. Count the eggs\nThere are 9.\n#### 2. Sell\nShe makes 18 dollars.", 18),
        ("She makes **$18** a day from 9 eggs.", 18),
        ("**Step 2:** 9 * 2 = 18", 18),
        ("**Answer:** After 3 weeks, she has **18** eggs in 2 boxes.", 18),
        ("Answer: Each of the 4 friends pays $12.", 12),
        ("**Final Answer:**\nAfter 5 days, Janet has 18 eggs for 2 people.", 18),
        ("Answer: She has a total of 18 eggs.", 18),
        ("Answer: 18\n\nThis answer is based on the 16 eggs laid.", 18),
        ("\\boxed{18}\nThis answer is the only one that fits.", 18),
        ("Answer: 18\n\nChecking the answer: 16 - 7 = 9, and so on.", 18),
        ("Steps to get the answer:\n1. 16-7=9\nShe makes $18.", 18),
        ("### Answer\n18\n\nChecked in 2 ways", 18),
        ("Answer: 12\nWait. The answer is about 18.", 18),
        ("Answer: US$18", 18),
        ("Answer: negative five", -5),
        ("Answer: minus 5", -5),
        ("Answer: 2½", 2.5),
        (r"\boxed{\dfrac12}", 0.5),
        ("Answer: 1,00,000", 100_000),
        ("2^10", 1024),
        ("Answer: 0.5 or 50%", 0.5),
        ("Answer: 18 or 18 dollars", 18),
        (r"\boxed{2^{10}}", 1024),
        ("Answer: There are 2**10 ways", 1024),
        ("Answer: 10⁻²", 0.01),
        ("Answer: -2^2", -4),
        (r"Answer: 2 \cdot 10^3", 2000),
        (r"Answer: $90^\circ$", 90),
        ("Answer: 2 dozen", 24),
        ("Two dozen.", 24),
        ("The answer is half a dozen eggs.", 6),
        ("She pays $18 for a dozen.", 18),
        ("Answer: half a million", 500_000),
        ("Answer: two and a half", 2.5),
        ("Answer: 5 hundred thousand", 500_000),
        ("Answer: two billion", 2e9),
        ("Answer: $1.5M", 1_500_000),
        ("Answer: 3⅓", 3 + 1 / 3),
        ("Answer: 1/2.5", 0.4),
        ("Answer: 18 = 9 * 2", 18),
        ("Answer: 3:00 PM", 3),
        ("It rose from 10 to 18.", 18),
    ],
)
def test_a_number_is_read_in_any_form(text, number):
    assert final_number(text).readings[0] == number


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ("<think>Answer: 5</think>It is 18.", 1),
        ("Perhaps 18.</think>\nAnswer: 5", 0),
        ("<think>I think the answer is 18", "unparsed"),
        ("<answer>18</answer>\n<reasoning>Not 5.</reasoning>", 1),
        ("<think>18</think>", "unparsed"),
        ("I cannot tell.", "unparsed"),
        ("Answer: 18.4", 0),
        ("Answer: 180", 0),
        ("Answer: -18", 0),
        ("Answer: " + "9" * 5000, 0),
        ("Answer: 18/0", "unparsed"),
        ("Answer: 18 to 20", "unparsed"),
        ("Answer: 18^2", 0),
        ("Answer: 1.5 dozen", 1),
        # The question may have asked how many dozens.
        ("Answer: eighteen dozen", 1),
    ],
)
def test_reasoning_is_no_answer_and_near_is_not_right(answer, outcome):
    assert score_of("gsm8k", {"answer": "9 * 2 = 18\n#### 18"}, answer) == outcome


@pytest.mark.parametrize(
    "answer",
    [
        "18^n", "18^{1/2}", "18^999", "(-18)^2", "18 squared", r"\sqrt{18}", r"1\sqrt{8}", r"18\pi",
        r"\frac{18^{1}}{2}", "18 + 4", "2 * 18", "20-18", "18:30", "18,5",
        "18 hours 30 minutes", "eighteen fifths", "eighteen point five", "18 or 19", "17 or 18",
    ],
)  # fmt: skip
def test_a_part_of_an_expression_is_not_taken_for_the_answer(answer):
    assert score_of("numeric", {"answer": 18}, f"It is 18.\nAnswer: {answer}") == "unparsed"
    assert score_of("numeric", {"answer": 18}, f"So {answer}") == "unparsed"
    with pytest.raises(InputError, match="must be one number"):
        paper_of("numeric", {"answer": answer.replace(",", ":")})


def test_every_gsm8k_solution_is_right_until_its_number_is_altered(public_data):
    path = public_data / "gsm8k/test.jsonl"
    solutions = [json.loads(line)["answer"] for line in path.read_text().splitlines()]
    paper, rng = prepare(Task(task="gsm8k", data=str(path))), random.Random(1)

    def altered(solution):
        working, number = solution.split("#### ")
        return f"{working}#### {int(number.replace(',', '')) + rng.choice([-10, -1, 1, 1000]):,}"

    assert [each.score for each in marked(paper, solutions)] == [1] * 1319
    assert [each.score for each in marked(paper, map(altered, solutions))] == [0] * 1319


def test_no_text_breaks_the_reading_of_a_number():
    rng = random.Random(2)
    pieces = [
        *"0123456789,.-/ $%*=\n{}^e",
        "Answer:",
        "####",
        r"\boxed{",
        r"\frac",
        "one",
        "²",
        "٣",
    ]
    for _ in range(3000):
        found = final_number("".join(rng.choices(pieces, k=rng.randrange(30))))
        assert found is None or all(isinstance(each, float) for each in found.readings)


def test_a_limit_is_a_seeded_sample_that_a_larger_one_keeps():
    rows = [{"answer": n} for n in range(200)]

    def drawn(rows, **keys):
        return {label.expected for label in paper_of("numeric", *rows, **keys).labels}

    assert max(drawn(rows, limit=20)) > 100
    assert drawn(rows, limit=20) < drawn(rows, limit=50)
    assert drawn(rows, limit=20) != drawn(rows, limit=20, seed=1)
    assert drawn(rows, limit=20) == drawn(rows, limit=20, max_output_tokens=9, api="completions")
    assert len(drawn(rows, limit=999)) == 200


def test_a_repeated_prompt_counts_once_and_may_not_have_two_answers():
    same = {"prompt": "2 + 2", "answer": 4}
    assert len(paper_of("numeric", same, same).labels) == 1
    with pytest.raises(InputError, match=r"data.jsonl:2: .* another answer at data.jsonl:1"):
        paper_of("numeric", same, same | {"answer": 5})


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        (
            'Sums\n\nQuestion,Expected Answer\r\na,"1,234"\r\nb,$2.50\r\nc,0\r\n,\r\n',
            [1234, 2.5, 0],
        ),
        ("\ufeffQUESTION;ANSWER\na;1,234\nb;2,5\nc;1.000,25\n", [1.234, 2.5, 1000.25]),
    ],
)
def test_numbers_in_a_spreadsheet(text, numbers):
    Path("data.csv").write_text(text)
    assert [x.expected for x in prepare(Task(task="numeric", data="data.csv")).labels] == numbers


@pytest.mark.parametrize(
    ("kind", "keys", "text", "cause"),
    [
        ("numeric", {}, "question;answer\na;1,234\nb;7", "decimals or thousands"),
        ("numeric", {}, "question,answer\na,3-Apr", "one number"),
        ("exact", {}, "question,label,ground truth\na,1,yes", "label and groundtruth differ"),
        ("json_schema", {}, 'question,schema\na,"{""total"": ""number""}"', "no `type`"),
        ("tool_call", {"tools": [{"name": "f"}]}, "question,expected\na,f(n=1)", "as JSON"),
    ],
)
def test_a_label_that_could_be_misread_is_refused(kind, keys, text, cause):
    Path("data.csv").write_text(text)
    with pytest.raises(InputError, match=f"data.csv:2: .*{cause}"):
        prepare(Task(task=kind, data="data.csv", **keys))


SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOOLS = [
    {"type": "function", "function": {"name": "add", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "stop"}},
]
ADD_ONE, ADD_TWO = ({"name": "add", "arguments": {"n": n}} for n in (1, 2))
CHAT = [{"role": "user", "content": "Capital?"}, {"role": "assistant", "content": "Oslo"}]


def add(arguments):
    return ToolCall("add", arguments)


@pytest.mark.parametrize(
    ("kind", "keys", "row", "answer", "outcome"),
    [
        ("exact", {}, {"expected": "New York"}, ' "new  york".\n', 1),
        ("exact", {}, {"label": ["NYC", "New York"]}, "Let me see.\n**Answer:** NYC", 1),
        ("exact", {}, {"expected": "C++"}, "C", 0),
        ("exact", {}, {"expected": "York"}, "New York", 0),
        ("exact", {}, {"expected": False}, "False", 1),
        ("exact", {}, {"messages": CHAT}, "Oslo.", 1),
        ("exact", {}, {"expected": "x"}, "", "unparsed"),
        ("exact", {}, {"expected": "Oslo"}, "<answer>Oslo</answer>\nThis answer is sure.", 1),
        ("numeric", {}, {"answer": 2147483647}, "2147483648", 0),
        ("pattern", {"pattern": "yes|no"}, {"expected": "yes"}, "no", 0),
        ("pattern", {}, {"pattern": r"(Option|Answer) (.)", "expected": "B"}, "Option B", 1),
        ("json_schema", {"schema": {"name": "n", "schema": SCHEMA}}, {}, "[]", 0),
        ("json_schema", {"schema": SCHEMA}, {}, 'Per [1] and [see 2]: {"n": 1} See [3].', 1),
        ("json_schema", {"schema": SCHEMA}, {}, '{"all": [{"n": 1}, ', "unparsed"),
        ("json_schema", {"schema": {"type": "string"}}, {"expected": "a"}, '"a"', 1),
        ("tool_call", {"tools": TOOLS}, {"expected": {"name": "add", "args": {"n": 1}}},
         [add('{"n": 2}')], 0),
        ("tool_call", {"tools": TOOLS}, {"expected": "add, stop"}, "Hello.", 0),
        ("tool_call", {"tools": TOOLS}, {"expected": "add"}, [add('{"n": 1} so')], "unparsed"),
        ("tool_call", {"tools": TOOLS}, {"expected": []}, "<tool_call>add", "unparsed"),
        ("numeric", {"tolerance": 0.01}, {"answer": 3.1416}, "About 3.14", 1),
        ("numeric", {}, {"answer": 3.1416}, "About 3.14", 0),
        ("numeric", {}, {"answer": 0}, "0.0", 1),
        ("pattern", {"pattern": r"^\d{4}$"}, {}, "It was in\n1066", 1),
        ("pattern", {}, {"pattern": r"(?i)par[ie]s"}, "PARIS", 1),
        ("pattern", {}, {"expected": "Paris"}, "Lyon", 0),
        ("pattern", {"pattern": r"\(([A-D])\)"}, {"answer": "b"}, "Not (A) but (B)", 1),
        ("pattern", {"pattern": r"\(([A-D])\)"}, {"answer": "B"}, "The second", "unparsed"),
        ("json_schema", {"schema": SCHEMA}, {}, 'Here:\n```json\n{"n": 1}\n```', 1),
        ("json_schema", {"schema": SCHEMA}, {}, '{"n": "1"}', 0),
        ("json_schema", {"schema": SCHEMA}, {}, '{"n": 1', "unparsed"),
        ("json_schema", {"schema": SCHEMA}, {}, "[" * 100_000, "unparsed"),
        ("json_schema", {}, {"schema": SCHEMA, "expected": {"n": 2}}, '{"n": 1}', 0),
        ("json_schema", {}, {"schema": {}, "expected": {"n": 1}}, '{"n": true}', 0),
        ("json_schema", {}, {"response_format": {"json_schema": {"schema": SCHEMA}}}, "{}", 0),
        ("tool_call", {"tools": TOOLS}, {"expected": ADD_ONE}, [add('{"n": 1.0}')], 1),
        ("tool_call", {"tools": TOOLS}, {"expected": ADD_ONE}, [add('{"n": 2}')], 0),
        ("tool_call", {"tools": TOOLS}, {"expected": ADD_ONE}, [add('{"n": 1}')] * 2, 0),
        ("tool_call", {"tools": TOOLS}, {"expected": ADD_ONE}, [add('{"n"')], "unparsed"),
        ("tool_call", {"tools": TOOLS}, {"expected": ADD_ONE}, "I would add 1.", 0),
        ("tool_call", {}, {"tools": TOOLS, "expected": "add"}, [add('{"n": 7}')], 1),
        ("tool_call", {}, {"tools": TOOLS, "expected": "add"}, [add("{}")], 0),
        ("tool_call", {"tools": TOOLS}, {"expected": "stop"}, [ToolCall("stop", "")], 1),
        ("tool_call", {"tools": TOOLS}, {"expected": []}, "Hello.", 1),
        ("tool_call", {"tools": TOOLS}, {"expected": "none"}, [add('{"n": 1}')], 0),
        ("tool_call", {"tools": TOOLS}, {"expected": [ADD_ONE, ADD_TWO]},
         [add('{"n": 2}'), add('{"n": 1}')], 1),
    ],
    ids=lambda value: str(value)[:20],
)  # fmt: skip
def test_the_users_own_tasks(kind, keys, row, answer, outcome):
    assert score_of(kind, row, answer, **keys) == outcome


def test_a_python_function_marks_and_its_crash_is_an_unparsed_answer():
    Path("marks.py").write_text("def near(answer, expected):\n    return float(answer) / expected")
    row, keys = {"expected": 4}, {"function": "marks.py:near"}
    assert score_of("python", row, "3", **keys) == 0.75
    assert score_of("python", row, "three", **keys) == "unparsed"
    with pytest.raises(InputError, match=r"gave 2.0 for data.jsonl:1"):
        score_of("python", row, "8", **keys)


@pytest.mark.parametrize(
    ("answer", "read"),
    [
        ("Allow", "Allow"),
        ("**PROHIBIT**.", "Prohibit"),
        ("Allow. No rule prohibits or has prohibited these.", "Allow"),
        ("Rule 3 does not allow it, though rule 4 would allow talc.\n\nProhibit", "Prohibit"),
        ("I could allow or prohibit it. Answer: Allow", "Allow"),
        ("This listing is not allowed.", "Prohibit"),
        ("It should not be prohibited.", "Allow"),
        ("Allow\nNo prohibited content.", "Allow"),
        ("Prohibit\n\nCannot be allowed.", "Prohibit"),
        ("We cannot allow this listing.", "Prohibit"),
        ("Decision: Allow\nReason: none of the prohibited items is listed.", "Allow"),
        ("**Allow** - none of it is prohibited", "Allow"),
        ("Benzene is prohibited in beverages only, so: Allow", "Allow"),
        ("I am not allowed to answer", "neither word, or both"),
        ("Allow or Prohibit", "neither word, or both"),
        ("A shallow pan.", "neither word, or both"),
    ],
)
def test_a_decision_is_read(answer, read):
    [score] = marked(prepare(Task(task="classification", limit=1)), [answer])
    assert score.read == read


def test_classification_labels_follow_from_the_rules():
    paper = prepare(Task(task="classification", limit=40, input_tokens=400))

    def by_the_rules(prompt):
        text = prompt.messages[0]["content"].lower()
        category = re.search(r"^category: (.*)", text, re.M)[1]
        ingredients = re.search(r"ingredients: (.*?)\.", text)[1].split(", ")
        rules = re.findall(r"^\d+\. .*", text, re.M)
        barred = any(category in rule and each in rule for rule in rules for each in ingredients)
        return "Prohibit" if barred else "Allow"

    assert {each.score for each in marked(paper, map(by_the_rules, paper.prompts))} == {1}


@pytest.fixture(scope="module")
def extraction():
    return prepare(Task(task="extraction", limit=30))


def totals(scores):
    names = {name for each in scores for name in each.shares}
    pairs = {name: [e.shares[name] for e in scores if name in e.shares] for name in names}
    return {name: sum(n for n, _ in own) / sum(of for _, of in own) for name, own in pairs.items()}


def facts_answers(paper, change):
    return [json.dumps({"facts": change(x.expected["facts"], x.expected)}) for x in paper.labels]


def test_the_planted_facts_score_full_marks(extraction):
    scores = marked(extraction, facts_answers(extraction, lambda facts, _: facts))
    full = ("json_valid", "schema_valid", "precision", "recall", "source_turn_accuracy")
    none = ("omissions", "hallucinations", "duplicates")
    assert totals(scores) == dict.fromkeys(full, 1) | dict.fromkeys(none, 0)
    assert {each.score for each in scores} == {1}


def test_a_right_fact_in_another_case_or_format_is_right(extraction):
    def respelt(fact):
        value = {
            "name": ", ".join(reversed(fact["value"].split())),
            "birth_month": fact["value"][:3] + ".",
            "car": f"a {fact['value'].replace(' ', '-')}",
            "allergy": fact["value"].removesuffix("s"),
            "contact_channel": "by " + fact["value"].replace("email", "e-mail"),
        }.get(fact["attribute"], f" {fact['value']}. ")
        turn = {"Source Turn": f"[{fact['source_turn']}]"} if "source_turn" in fact else {}
        return {"Attribute": fact["attribute"].replace("_", " "), "Value": value.upper()} | turn

    answers = facts_answers(extraction, lambda facts, _: list(map(respelt, facts)))
    scores = marked(extraction, [f"Sure:\n```json\n{each}\n```" for each in answers])
    assert {each.score for each in scores} == {1}
    assert (totals(scores)["source_turn_accuracy"], totals(scores)["schema_valid"]) == (1, 0)


def test_each_fault_of_extraction_is_counted_as_itself(extraction):
    def figures(change):
        return totals(marked(extraction, facts_answers(extraction, change)))

    planted = sum(len(label.expected["facts"]) for label in extraction.labels)
    omitting = figures(lambda facts, _: facts[1:])
    assert (omitting["omissions"], omitting["precision"]) == (30 / planted, 1)
    inventing = figures(lambda facts, _: [*facts, {"attribute": "city", "value": "Atlantis"}])
    assert (inventing["hallucinations"], inventing["recall"]) == (30 / (planted + 30), 1)
    repeating = figures(lambda facts, expected: facts + expected.get("known", []))
    assert (repeating["duplicates"], repeating["hallucinations"]) == (1, 0)
    assert repeating["precision"] < 1
    misplacing = figures(lambda facts, _: [each | {"source_turn": 9999} for each in facts])
    assert (misplacing["source_turn_accuracy"], misplacing["recall"]) == (0, 1)
    unreadable = marked(extraction, ["The customer likes chess."] * 30)
    assert {each.outcome for each in unreadable} == {"unparsed"}
    assert (totals(unreadable)["json_valid"], totals(unreadable)["omissions"]) == (0, 1)
