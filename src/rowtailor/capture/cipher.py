"""Keeps a hashed key's own values out of the state directory.

A snapshot has to store where it is in a table, and only the true key can say that. A key column
can be hidden only by a hash, so the spec then has a salt, from which the cipher's key is derived.
"""

import hmac
from base64 import urlsafe_b64encode
from functools import cache, cached_property
from typing import TYPE_CHECKING, TypeVar

import msgspec

from rowtailor.options import Secret

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

Stored = TypeVar("Stored", bound=msgspec.Struct)
"""A struct with a field `encrypted`."""
Value = TypeVar("Value")

_FIELDS_WITH_VALUES = ("where", "after", "until", "keys")


class KeyCipher:
    def __init__(self, salt: Secret | None) -> None:
        self._salt = salt

    @cached_property
    def _fernet(self) -> "Fernet":
        from cryptography.fernet import Fernet

        salt = self._salt.reveal(("columns", "salt")) if self._salt else ""
        return Fernet(urlsafe_b64encode(hmac.digest(salt.encode(), b"stored keys", "sha256")))

    def encrypt(self, stored: Stored) -> Stored:
        """Names and counts stay readable, so that `status` needs no secret."""
        if self._salt is None:
            return stored
        defaults = _defaults_of(type(stored))
        if not any(getattr(stored, name) for name in defaults):
            return stored
        return msgspec.structs.replace(stored, **defaults, encrypted=self.to_token(stored))

    def decrypt(self, stored: Stored) -> Stored | None:
        """None if the salt has changed since."""
        token = getattr(stored, "encrypted", None)
        return stored if token is None else self.from_token(token, type(stored))

    def to_token(self, value: object) -> str:
        return self._fernet.encrypt(msgspec.json.encode(value)).decode()

    def from_token(self, token: str, type_: type[Value]) -> Value | None:
        from cryptography.fernet import InvalidToken

        try:
            return msgspec.json.decode(self._fernet.decrypt(token), type=type_)
        except InvalidToken:
            return None


@cache
def _defaults_of(type_: type[msgspec.Struct]) -> dict[str, object]:
    fields = msgspec.structs.fields(type_)
    return {each.name: each.default for each in fields if each.name in _FIELDS_WITH_VALUES}
