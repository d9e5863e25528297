"""Users' prompt files: every layout, as people really save it."""

import json
import random
import tracemalloc
from pathlib import Path

import pytest
from support import all_text_in, cli

import inferdyno
from inferdyno import InputError
from inferdyno.readers import json_rows
from inferdyno.redaction import without_quotes_from
from inferdyno.workloads.draft import text_of
from inferdyno.workloads.prompt_files import PromptFile, read_drafts
from inferdyno.workloads.survey import count_prompts

TEXTS = ["Où est la gare?", 'Say "hi", then stop; twice.', "Line one\nline two"]
CSV_CELLS = [TEXTS[0], '"Say ""hi"", then stop; twice."', '"Line one\nline two"']


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def written(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


def texts_in(path, turns=1):
    return [text_of(draft.turns[0]) for _, draft in read_drafts(path, turns)]


def user(text):
    return [{"role": "user", "content": text}]


LAYOUTS = {
    "prompt.jsonl": lines({"id": 1, "prompt": t} for t in TEXTS),
    "strings.jsonl": lines(TEXTS),
    "case.JSONL": "\n\n" + lines({"Prompt ": t} for t in TEXTS).replace("}\n", "},\n\n"),
    "lists.jsonl": lines(map(user, TEXTS)),
    "messages.jsonl": lines(
        {"messages": [*user(t), {"role": "Assistant", "content": "x"}]} for t in TEXTS
    ),
    "batch.jsonl": lines(
        {"url": "/v1/chat/completions", "body": {"messages": user(t)}} for t in TEXTS
    ),
    "array.jsonl": json.dumps([{"question": t} for t in TEXTS]),
    "array.json": json.dumps(TEXTS, indent=2, ensure_ascii=False),
    "pretty.json": "".join(json.dumps({"text": t}, indent=1) for t in TEXTS),
    "wrapped.json": json.dumps({"version": 1, "prompts": TEXTS}),
    "sharegpt.json": json.dumps(
        [{"conversations": []}]
        + [
            {"conversations": [{"from": "gpt", "value": "Hi"}, {"from": "human", "value": t}]}
            for t in TEXTS
        ]
    ),
    "plain.csv": "id,prompt\n" + "".join(f"{n},{c}\n" for n, c in enumerate(CSV_CELLS)),
    "excel.csv": "sep=;\nMy prompts, v2;;\n;;\n ID ; PROMPT ;\n"
    + "".join(f"1;{c};\n;;\n" for c in CSV_CELLS),
    "one.csv": "Prompt\n" + "\n\n".join(CSV_CELLS),
    "tabs.tsv": "text\tlabel\n" + "".join(f"{c}\tx\n" for c in CSV_CELLS),
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_every_layout_gives_the_same_prompts(name, encoding, newline):
    assert texts_in(written(name, LAYOUTS[name].replace("\n", newline), encoding)) == TEXTS


def test_a_folder_of_text_files_and_a_file_of_lines(tmp_path):
    for name, text in zip(
        ["a.txt", "b.MD", "c.txt", ".d.txt", "e.txt"], [*TEXTS, "hidden", ""], strict=True
    ):
        written(name, text + "\n")
    assert texts_in(tmp_path) == TEXTS
    assert texts_in(written("f.txt", "one, two\n\n three \n")) == ["one, two", "three"]
    assert texts_in(written("g.csv", "prompt\none, two; three\n")) == ["one, two; three"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '"ok"\n\n{"prompt": "x",}\n"ok"', "a.jsonl:3: not valid JSON"),
        ("a.jsonl", '"ok"\n{"prompt": "x"\n{"prompt": "y"}', "a.jsonl:2: not valid JSON"),
        ("a.jsonl", '"ok"\n{"prompt": "x\n"ok"', "a.jsonl:2: not valid JSON: a string holds"),
        ("a.jsonl", '"ok"\n{"promt": "x"}', "a.jsonl:2: no prompt here"),
        ("a.jsonl", '{"prompt": [1, 2]}', "a.jsonl:1: the prompt must be text"),
        ("a.jsonl", '{"prompt": "x", "max_tokens": 1.5}', "a.jsonl:1: max_tokens must be a whole"),
        ("a.jsonl", '{"messages": [{"role": "usr", "content": "x"}]}', "unknown role 'usr'"),
        (
            "a.jsonl",
            '{"url": "/v1/embeddings", "body": {"input": "x"}}',
            "only chat and completions",
        ),
        ("a.jsonl", '"\\ud83d"', "a.jsonl:1: the text holds half a character"),
        ("a.json", '[\n"a",\n7\n]', "a.json:3: expected a prompt"),
        ("a.json", '["a",\n"b"', "a.json:2: the file ends before its list does"),
        ("a.json", "[" * 100_000, "nested"),
        ("a.csv", "id,prompt\n1,a\n2,b,c\n", "a.csv:3: more cells than the header"),
        ("a.csv", 'id,prompt\n1,"a\nb"\n2,"c\n', "a.csv:4: a quote is unclosed"),
        ("a.csv", "id,prompt\n1,a\n2,\n", "a.csv:3: no prompt here"),
        ("a.csv", "id,body\n1,a\n", "no header line names"),
        ("a.csv", "prompt\n", "there is no prompt in it"),
        ("a.xlsx", "PK", "a file that ends in"),
        ("a.csv", "question,answer\na,4\nb,6\nTotal,10", "a.csv:4: 'Total' sums up"),
        ("a.csv", "id;prompt;n\n1;a;4\n;Grand total:;1.234,5 €\n2;b;1", "a.csv:3: .* sums up"),
        ("a.csv", "id,prompt\n1,a\nTOTAL (1 item),1", "a.csv:3: 'TOTAL .*' sums up"),
        ("a.csv", "```csv\nprompt\na\n```", "a.csv:4: .* code fence"),
        ("a.txt", "Here you are:\n```text\na\n```", "a.txt:2: .* code fence"),
        ("a.jsonl", '```json\n"a"\n```', "a.jsonl:1: .* code fence"),
    ],
    ids=range(24),
)
def test_a_bad_line_is_named_by_file_and_number(name, text, message):
    with pytest.raises(InputError, match=message):
        count_prompts(written(name, text).absolute(), 1)


def test_a_prompt_may_hold_a_fence_or_speak_of_a_total():
    table = 'prompt,answer\nTotal,Gesamt\nTotal of 2 and 3?,5\n"```py\nx\n```",1'
    assert texts_in(written("a.csv", table)) == ["Total", "Total of 2 and 3?", "```py\nx\n```"]


def test_a_file_of_messages_is_one_conversation():
    messages = [{"role": "system", "content": "Be brief."}, *user("Hi")]
    assert texts_in(written("a.jsonl", lines([messages]))) == ["Be brief.\nHi"]


def test_another_encoding_is_refused_by_name():
    with pytest.raises(InputError, match="save it as UTF-8"):
        texts_in(written("a.csv", LAYOUTS["plain.csv"], "utf-16"))


def test_json_reads_the_same_wherever_the_buffer_ends(monkeypatch):
    rng = random.Random(5)
    values = [{"a": [rng.random(), None, True, "é😀\\\n" * rng.randint(0, 9)]} for _ in range(60)]
    for size in range(1, 24):
        monkeypatch.setattr(json_rows, "_READ_CHARACTERS", size)
        rows = list(json_rows.json_rows(written("a.jsonl", lines(values))))
        assert [(row.line, row.value) for row in rows] == list(enumerate(values, 1))


@pytest.mark.parametrize("as_array", [False, True])
def test_a_large_file_is_not_held_in_memory(as_array):
    rows = [{"prompt": f"{n} {'x' * 20_000}"} for n in range(3000)]
    path = written("big.json", json.dumps(rows) if as_array else lines(rows)).absolute()
    tracemalloc.start()
    source = PromptFile(path, 1, count_prompts(path, 1))
    openings = [text_of(source.draft(n).turns[0]).split()[0] for n in (0, 5, 2999, 3001)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (openings, peak < path.stat().st_size / 4) == (["0", "5", "2999", "1"], True)


def test_ready_made_requests_pass_through(serve):
    tools = [{"type": "function", "function": {"name": "f", "parameters": {}}}]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    body = {
        "model": "theirs",
        "messages": user([image]),
        "tools": tools,
        "max_tokens": 7,
        "min_p": 0.1,
    }
    rows = [
        {"custom_id": "a", "url": "/v1/chat/completions", "body": body},
        {
            "id": 4,
            "system": "Be brief.",
            "prompt": "Hi",
            "response_format": {"type": "json_object"},
        },
        {"url": "/v1/completions", "body": {"prompt": "Once", "max_tokens": 3, "temperature": 0.7}},
    ]
    server = serve()
    report = inferdyno.bench(
        server.url, prompts=written("p.jsonl", lines(rows)), requests=3, warmup=0
    )
    first, second, third = (each.body for each in server.measured)
    assert (first["model"], first["tools"], first["min_p"], first["max_tokens"]) == (
        "paced",
        tools,
        0.1,
        7,
    )
    assert first["messages"][0]["content"][1:] == [image]
    assert (second["response_format"], "id" in second) == ({"type": "json_object"}, False)
    assert [each["content"][-9:] for each in second["messages"]] == ["Be brief.", "Hi"]
    assert (third["prompt"][13:], third["temperature"], server.seen[-1].path) == (
        "Once",
        0.7,
        "/v1/completions",
    )
    assert report.cells[0].output_tokens == 7 + 128 + 3


def test_a_private_prompt_reaches_no_output_even_through_an_error(serve):
    text = "Patient: Achterberg\nBorn: 1961-03-14\nReports chest pain.\n患者は東京在住"
    path = written("p.jsonl", lines([text]))
    done = cli(
        "bench",
        serve(echoes_in_errors=True).url,
        "--prompts",
        path,
        "--requests",
        2,
        "--out",
        "run",
    )
    assert "not allowed" in done.stdout
    for word in ("Achterberg", "1961-03", "chest", "東京"):
        assert word not in done.stdout + done.stderr + all_text_in("run")


@pytest.mark.parametrize(
    "quote", [str, repr, json.dumps, lambda text: json.dumps(json.dumps(text))]
)
def test_a_quote_is_masked_however_it_is_escaped(quote):
    private = json.dumps({"tools": [{"description": "Zoë's\nmerger plan"}]}, ensure_ascii=False)
    message = without_quotes_from(private, "Bad tool: description=" + quote("Zoë's\nmerger plan"))
    assert message.rstrip('"\\') == "Bad tool: [redacted]"


def test_a_changed_file_is_measured_again(serve):
    server = serve()
    workloads = {"mine": inferdyno.Workload(prompts="p.txt", output_tokens=2)}
    loads = (inferdyno.Sweep(requests=(1,), warmup=0),)
    study = inferdyno.Study(
        workloads=workloads, loads=loads, deployments={"a": inferdyno.Deployment(url=server.url)}
    )
    for text in ("one", "one", "two"):
        written("p.txt", text)
        inferdyno.run(study, "run")
    assert [each.prompt[13:] for each in server.measured] == ["one", "two"]


def test_public_prompt_sets(public_data):
    bench = [d for _, d in read_drafts(public_data / "prompts/mt_bench_questions.jsonl", 9)]
    assert (len(bench), {len(draft.turns) for draft in bench}) == (80, {2})
    path = public_data / "prompts/fastchat_dummy_conversation.json"
    assert texts_in(path) == [
        each["conversations"][0]["value"] for each in json.loads(path.read_text())
    ]
