"""The user's own tokenizer, for servers that send no counts. None is ever guessed."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from inferdyno.errors import InputError


@cache
def token_counter(source: str) -> Callable[[str], int]:
    """`source` is a tokenizer.json, a folder that holds one, or a hub id."""
    path = Path(source)
    try:
        if not path.exists():
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(source, "tokenizer.json"))
        tokenizer = _uncut(path / "tokenizer.json" if path.is_dir() else path)
    except Exception as error:  # tokenizers raises bare Exception.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"the tokenizer '{source}' cannot be loaded: {cause}") from None
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))


def _uncut(file: Path) -> Any:
    from tokenizers import Tokenizer

    tokenizer: Any = Tokenizer.from_file(str(file))
    # The core alone gets tokenizers 1, but transformers holds it at 0.23.
    if hasattr(tokenizer, "compile"):
        tokenizer.truncation = tokenizer.padding = None
        return tokenizer.compile()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
