"""How long `inferdyno score` takes over stored answers, as a whole command."""

import json
import random
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import inferdyno
from inferdyno import Task
from inferdyno.quality.paper import prepare

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers.answering import AnsweringServer

WORDS = [
    "so",
    "each",
    "costs",
    "12",
    "and",
    "3.50",
    "$1,200",
    "gives",
    "=",
    "the",
    "total",
    "then\n",
]


def prose(words):
    return " ".join(random.choices(WORDS, k=words))


def cases(count, folder):
    sums = folder / "sums.jsonl"
    sums.write_text("\n".join(f'{{"question": "{n}?", "answer": {n}}}' for n in range(count)))
    yield Task(task="gsm8k", data=str(sums)), lambda _: f"{prose(200)}\n**Answer:** $1,250"
    task = Task(task="extraction", limit=count)
    paper = prepare(task)
    facts = {
        prompt.messages[0]["content"]: json.dumps({"facts": label.expected["facts"]})
        for prompt, label in zip(paper.prompts, paper.labels, strict=True)
    }
    yield task, facts.get
    # The worst case: no two answers are alike. Each item has two, with log-probabilities.
    yield Task(task="agreement", data=str(sums), limit=count // 2), lambda _: prose(100)


def main(count):
    with tempfile.TemporaryDirectory() as scratch:
        for task, answer in cases(count, Path(scratch)):
            out = Path(scratch, task.task)
            with AnsweringServer(answer) as server:
                threading.Thread(target=server.serve_forever, daemon=True).start()
                inferdyno.evaluate(server.url, task, out=out)
                server.shutdown()
            times = []
            for _ in range(5):
                began = time.perf_counter()
                command = [sys.executable, "-m", "inferdyno", "score", out]
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
                times.append(time.perf_counter() - began)
            print(f"{task.task}: {count:,} answers in {sorted(times)[2]:.2f} s (median of 5)")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
