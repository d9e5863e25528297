"""GSM8K's 1,319 test questions (Cobbe and others, 2021), asked with no examples."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from inferdyno.errors import InputError
from inferdyno.quality.protocol import Item, TaskKind
from inferdyno.quality.tasks import numeric
from inferdyno.spec import Task
from inferdyno.store.manifest import write_atomically

URL = (
    "https://raw.githubusercontent.com/openai/grade-school-math/"
    "3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl"
)
SHA256 = "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14"
_TIMEOUT_S = 30.0


def _items(task: Task) -> Iterator[Item]:
    return numeric.items(task if task.data else replace(task, data=str(_downloaded())))


def _downloaded() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    path = cache / "inferdyno" / "gsm8k-test.jsonl"
    if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == SHA256:
        return path
    import httpx  # Slow to import, and needed once.

    remedy = "get the file another way, and give it as `data` (--data)"
    try:
        data = httpx.get(URL, timeout=_TIMEOUT_S, follow_redirects=True).raise_for_status().content
        if hashlib.sha256(data).hexdigest() != SHA256:
            raise InputError(f"{URL} is not the file that was expected; {remedy}")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
    except (httpx.HTTPError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot download {URL} to {path}: {cause}; {remedy}") from None
    return path


KIND = TaskKind(
    items=_items,
    marker=numeric.marker,
    input_tokens=250,
    max_output_tokens=2048,
    instruction='Work it out step by step. End with a line of the form "Answer: <number>".',
)
