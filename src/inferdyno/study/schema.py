"""The study file's JSON Schema, for editors. It allows the short forms that the reader does."""

from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from inferdyno.spec import ApiPrice, SharedPrefix, Spread, Study, Target, Task

Schema = dict[str, Any]
_TEXT: Schema = {"type": ["string", "number"]}
_SHORT_FORMS: dict[type, Schema] = {
    **dict.fromkeys((SharedPrefix, Spread, Target, Task), _TEXT),
    ApiPrice: {"type": ["string", "array"]},
}


def study_schema() -> Schema:
    definitions: dict[str, Schema] = {}
    root = _schema(Study, definitions)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}


def _schema(kind: Any, definitions: dict[str, Schema]) -> Schema:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return {}
    if origin in (Union, UnionType):
        each = [_schema(one, definitions) for one in arguments]
        return {"anyOf": each}
    if origin is tuple:
        item = _schema(arguments[0], definitions)
        return {"anyOf": [{"type": "array", "items": item}, item, {"type": "string"}]}
    if origin is dict:
        names = {"propertyNames": _schema(arguments[0], {})} if arguments[0] is not str else {}
        return {
            "type": "object",
            **names,
            "additionalProperties": _schema(arguments[1], definitions),
        }
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is Annotated:
        return _number(*arguments)
    if issubclass(kind, msgspec.Struct):
        return _struct(kind, definitions)
    return {bool: {"type": "boolean"}, NoneType: {"type": "null"}}.get(kind, _TEXT)


def _number(kind: type, limits: msgspec.Meta) -> Schema:
    if limits.extra and limits.extra.get("duration"):
        return {"type": "string", "description": "A time, as in 30ms, 2s or 5m"}
    bounds = {
        "minimum": limits.ge, "exclusiveMinimum": limits.gt,
        "maximum": limits.le, "exclusiveMaximum": limits.lt,
    }  # fmt: skip
    name = "integer" if kind is int else "number"
    # A share may be written as 25%.
    return {"type": [name, "string"] if limits.extra else name} | {
        key: bound for key, bound in bounds.items() if bound is not None
    }


def _struct(kind: type[msgspec.Struct], definitions: dict[str, Schema]) -> Schema:
    if (name := kind.__name__) not in definitions:
        # Entered first, since a mix holds shapes of its own.
        own = definitions[name] = {"type": "object", "additionalProperties": False}
        own |= {"description": kind.__doc__} if kind.__doc__ else {}
        fields = msgspec.structs.fields(kind)
        own["properties"] = {each.name: _schema(each.type, definitions) for each in fields}
    named = {"$ref": f"#/$defs/{name}"}
    return {"anyOf": [named, _SHORT_FORMS[kind]]} if kind in _SHORT_FORMS else named
