"""Between text and tokens."""

import inspect
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

from inferdyno.errors import InputError

Messages = list[dict[str, str]]
_BYTE_OF = {character: byte for byte, character in bytes_to_unicode().items()}


class Tokenizer(Protocol):
    def encode(self, text: str) -> list[int]: ...
    def encode_chat(self, messages: Messages, options: dict[str, Any]) -> list[int]: ...
    def decode(self, tokens: list[int]) -> str: ...
    def bytes_of(self, token: int) -> bytes: ...


class StandInTokenizer:
    """For random weights: a token for each word, digit or sign, and a word for every id."""

    _PIECE = re.compile(r"\bt(\d{1,9})\b|[^\W\d]{1,12}|\S")

    def __init__(self, vocabulary: int) -> None:
        self._vocabulary = vocabulary

    def encode(self, text: str) -> list[int]:
        return [
            (int(piece[1]) if piece[1] else zlib.crc32(piece[0].encode())) % self._vocabulary
            for piece in self._PIECE.finditer(text)
        ]

    def encode_chat(self, messages: Messages, options: dict[str, Any]) -> list[int]:
        turns = "".join(f"<{each['role']}>{each['content']}\n" for each in messages)
        return self.encode(f"{turns}<assistant>")

    def decode(self, tokens: list[int]) -> str:
        return "".join(f" t{token}" for token in tokens)

    def bytes_of(self, token: int) -> bytes:
        return self.decode([token]).encode()


class ModelTokenizer:
    def __init__(self, source: str) -> None:
        try:
            self._own: Any = AutoTokenizer.from_pretrained(source)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{source} has no usable tokenizer: {error}") from None
        # Given no files, transformers makes one that knows only its special tokens.
        if len(self._own) <= len(self._own.all_special_ids):
            raise InputError(f"{source} has no tokenizer")
        self._backend = self._own.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        # Among them is the template itself, which a request must not be able to replace.
        self._parameters = set(inspect.signature(self._own.apply_chat_template).parameters)
        # Some vocabularies drop the space that opens a text, so a token is read after another.
        self._lead_in = self.encode("a", add_special=False)

    def encode(self, text: str, add_special: bool = True) -> list[int]:
        # Only its batch functions let other threads run meanwhile.
        [encoded] = self._backend.encode_batch_fast([text], add_special_tokens=add_special)
        return list(encoded.ids)

    def encode_chat(self, messages: Messages, options: dict[str, Any]) -> list[int]:
        if reserved := options.keys() & self._parameters:
            raise InputError(f"`chat_template_kwargs` cannot set `{min(reserved)}`")
        try:
            text = self._own.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, **options
            )
        except Exception as error:  # A template is a program, and can fail in any way.
            raise InputError(f"the chat template cannot be applied: {error}") from None
        return self.encode(text, add_special=False)

    def decode(self, tokens: list[int]) -> str:
        return str(self._backend.decode(tokens))

    def bytes_of(self, token: int) -> bytes:
        text = self._backend.decode([*self._lead_in, token], skip_special_tokens=False)
        text, piece = text[len(self.decode(self._lead_in)) :], self._backend.id_to_token(token)
        if "\ufffd" not in text:
            return str(text).encode()
        # Part of a character, in one of the two ways that vocabularies spell bytes.
        if re.fullmatch(r"<0x[0-9A-F]{2}>", piece):
            return bytes.fromhex(piece[3:5])
        return (
            bytes(map(_BYTE_OF.__getitem__, piece))
            if _BYTE_OF.keys() >= set(piece)
            else str(text).encode()
        )


def load_tokenizer(source: str, vocabulary: int, random_weights: bool) -> Tokenizer:
    if random_weights:
        return StandInTokenizer(vocabulary)
    if Path(source).is_file():
        raise InputError(f"{source} holds no weights; name its folder, or use --random-weights")
    return ModelTokenizer(source)


class TextStream:
    """Text as tokens come: never half a character, nor what may be the start of a stop string."""

    def __init__(
        self, decode: Callable[[list[int]], str], before: list[int], stops: list[str]
    ) -> None:
        self.stopped = False
        self._decode, self._stops, self._held = decode, stops, ""
        # After half a character, some decoders spoil all the bytes that follow.
        while before and decode(before).startswith("\ufffd"):
            before = before[1:]
        # A token's text depends on the one before it, which may have been given out already.
        self._recent, self._given = before, len(before)

    def add(self, token: int) -> str:
        self._recent.append(token)
        text = self._new_text()
        if text and not text.endswith("\ufffd"):
            self._recent = self._recent[self._given :]
            self._given = len(self._recent)
            self._held += text
        return self._release()

    def flush(self) -> str:
        if self.stopped:
            return ""
        self._held += self._new_text()
        released = self._release()
        return released if self.stopped else released + self._held

    def _new_text(self) -> str:
        return self._decode(self._recent)[len(self._decode(self._recent[: self._given])) :]

    def _release(self) -> str:
        held, end = self._held, len(self._held)
        if found := [place for stop in self._stops if (place := held.find(stop)) >= 0]:
            self.stopped, end = True, min(found)
        elif self._stops:
            openings = (n for n in range(end) if any(s.startswith(held[n:]) for s in self._stops))
            end = next(openings, end)
        self._held = held[end:]
        return held[:end]
