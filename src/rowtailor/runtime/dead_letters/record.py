"""A dead letter: an event as the source sent it, less what `columns` hides, and why it failed."""

from datetime import datetime
from typing import Literal

import msgspec

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.event import Json, Row
from rowtailor.events.jsontext import json_decoder

LETTER_VERSION = 1

Cause = Literal["unreadable", "step", "sink"]
State = Literal["waiting", "queued", "superseded"]
"""A `queued` letter is to be replayed. A `superseded` letter's row has changed since."""


class StoredEvent(msgspec.Struct, frozen=True):
    destination: str
    op: str
    key: Json
    value: Row | None
    headers: Row | None
    masked: tuple[str, ...]
    """The columns, or paths in a document, that already hold their masks."""
    schema: str
    """A schema file with the event's table."""
    table_id: str | None = None
    column_ids: dict[str, tuple[str, ...]] = {}
    """The columns' ids, if the source has any. A replay finds today's names by them."""
    lookalikes: tuple[tuple[str, str], ...] = ()
    """The image and column of each real value that is spelled like an unavailable one."""


class Owner(msgspec.Struct, frozen=True):
    """The deployment that a letter belongs to."""

    pipeline: str
    environment: str | None
    source: str
    """The source's type, and its database if it names one."""

    def __str__(self) -> str:
        deployment = f"{self.pipeline} in {self.environment}" if self.environment else self.pipeline
        return f"{deployment}, which reads {self.source}"


class DeadLetter(msgspec.Struct, frozen=True, kw_only=True):
    version: int = LETTER_VERSION
    id: str
    number: int
    """The event's sequence number among all that the pipeline has read."""
    at: datetime
    state: State = "waiting"
    cause: Cause
    reason: str
    fix: str
    table: str = ""
    place: str | None = None
    event: StoredEvent | None = None
    record: bytes | None = None
    """The bytes of an unreadable record. They are left out if the spec hides any column."""
    owner: Owner | None = None
    """Letters of release 0.1.0 have none, and belong to whoever has their store."""
    sink: str | None = None
    """Which of several sinks it is for."""
    hidden_by: str | None = None
    """A digest of what the spec hid when the letter was last written."""
    has_special_decimal: bool = False
    """Whether the event has a column as text, because it holds a NaN or an infinity."""


class _Version(msgspec.Struct):
    version: int


_parse_letter = json_decoder(DeadLetter).decode


def parse_letter(content: bytes) -> DeadLetter:
    try:
        if (version := msgspec.json.decode(content, type=_Version).version) > LETTER_VERSION:
            message = f"A dead letter has format {version}, from a newer Rowtailor."
            raise RowtailorError(message, "Upgrade Rowtailor.")
        letter: DeadLetter = _parse_letter(content)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise RowtailorError(
            "Something that is no dead letter is stored among the dead letters.",
            "Give them a file or topic that nothing else writes to.",
        ) from error
    return letter
