"""What `hash` and `redact` make of a value."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from hashlib import pbkdf2_hmac, sha256

from rowtailor.compiler.flow import Change
from rowtailor.events.codecs import codec_for
from rowtailor.events.event import Json
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.postgres_texts import TO_DEBEZIUM
from rowtailor.events.types import TEXT, FieldType
from rowtailor.events.unavailable import PLACEHOLDER, Placeholder

_ROUNDS = 100_000


def to_fingerprint(salt: bytes) -> str:
    """Slow to compute, so that whoever reads a sink cannot try many salts against it."""
    return pbkdf2_hmac("sha256", salt, b"rowtailor mirror", _ROUNDS, 8).hex()


def hasher(type_: FieldType, salt: bytes) -> Callable[[Json], Json]:
    """SHA-256 of the salt and the text, as Debezium's column.mask.hash.v2 has it."""
    codec, respell = codec_for(type_), TO_DEBEZIUM.get(type_.name)

    def hash_value(encoded: Json) -> Json:
        if type(encoded) is Placeholder:
            return PLACEHOLDER
        if codec.kind == "decimal":
            # Hash a decimal by its digits, so that equal amounts join across different scales.
            whole, _, fraction = f"{codec.decode(encoded):f}".partition(".")
            encoded = f"{whole}.{fraction.rstrip('0')}".rstrip(".")
        elif respell:  # A value has the same hash in every sink.
            encoded = respell(encoded)
        is_text = isinstance(encoded, str)
        data = str(encoded).encode(errors="surrogateescape") if is_text else ENCODER.encode(encoded)
        return sha256(salt + data).hexdigest()

    return hash_value


def redactor(type_: FieldType) -> Change:
    """Blank a value as Connect's MaskField does, and the types that MaskField refuses too."""
    is_decimal = codec_for(type_).kind == "decimal"

    def redact(encoded: Json) -> Json:
        if type(encoded) is Placeholder:
            return encoded
        if is_decimal:
            return codec_for(type_).encode(Decimal(0))
        if type_.wire == "struct":
            return None
        if type_.wire in ("float", "double"):
            return 0.0
        return type(encoded)()

    # The empty text is no UUID, JSON or timestamp, so the column becomes plain text.
    if type_.wire == "string" and not is_decimal:
        return replace(TEXT, optional=type_.optional), redact
    return replace(type_, default=None, optional=type_.optional or type_.wire == "struct"), redact
