"""JSON Schemas, compiled once each."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn

import jsonschema_rs
import msgspec

from inferdyno.errors import InputError

# Unknown keys are ignored, so a schema with none of these would accept anything.
_KEYWORDS = (
    "type", "properties", "required", "items", "prefixItems", "enum", "const", "pattern", "anyOf",
    "oneOf", "allOf", "not", "if", "additionalProperties", "patternProperties", "$ref",
)  # fmt: skip


def validator_for(schema: Any) -> Callable[[Any], bool]:
    """Raises InputError if it is no sound schema."""
    return _compile(msgspec.json.encode(schema))


@lru_cache(maxsize=256)
def _compile(encoded: bytes) -> Callable[[Any], bool]:
    schema = msgspec.json.decode(encoded)
    if not isinstance(schema, dict):
        raise InputError("a schema must be a JSON object")
    # As OpenAI's response_format wraps it.
    for key in ("json_schema", "schema"):
        schema = schema[key] if isinstance(schema.get(key), dict) else schema
    if schema and schema.keys().isdisjoint(_KEYWORDS):
        raise InputError("not a JSON Schema: it has no `type`, `properties` or the like")
    try:
        is_valid = jsonschema_rs.validator_for(
            schema, validate_formats=True, retriever=_refuse_to_fetch
        ).is_valid
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        where = ".".join(map(str, getattr(error, "instance_path", ())))
        cause = str(error).partition("\n")[0]
        raise InputError(f"not a valid JSON Schema{where and f', at {where}'}: {cause}") from None

    def follows(value: Any) -> bool:
        try:
            return is_valid(value)
        except ValueError:  # Nested too deeply.
            return False

    return follows


def _refuse_to_fetch(_: str) -> NoReturn:
    raise ValueError("a $ref may point only within the schema")
