"""Short names for values. Stored runs hold them, so the encoding must never change."""

import hashlib

import msgspec


def digest(value: object, length: int) -> str:
    """The first hexadecimal digits of the SHA-256 of its JSON, with the keys sorted."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:length]
