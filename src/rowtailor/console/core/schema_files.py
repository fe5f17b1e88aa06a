"""Uploaded schema files, which stand in for a source that cannot be asked for its tables."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select

from rowtailor.console.core.access import Actor, Role, action
from rowtailor.console.core.console import Console
from rowtailor.console.core.drafts import load_draft
from rowtailor.console.core.tables import now, schema_files
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.table import TableSchema
from rowtailor.formats.schema_file import decode_schema_file, parse_schema_file, to_schema_file


@dataclass(frozen=True, slots=True)
class SchemaFile:
    tables: list[str]
    author: str
    updated_at: datetime


def load_uploaded_tables(console: Console, pipeline: str) -> list[TableSchema]:
    content = console.store.scalar(select(schema_files.c.content).filter_by(pipeline=pipeline))
    return parse_schema_file(content, pipeline) if content else []


@action(Role.VIEWER)
def get_schema_file(actor: Actor, pipeline: str) -> SchemaFile | None:
    """The schema file that was uploaded for a pipeline, if there is one."""
    with actor.console.store.transaction() as transaction:
        found = transaction.execute(select(schema_files).filter_by(pipeline=pipeline)).first()
    if found is None:
        return None
    names = [table.name for table in parse_schema_file(found.content, pipeline)]
    return SchemaFile(names, found.author, found.updated_at)


@action(Role.EDITOR, changes=True)
def put_schema_file(actor: Actor, pipeline: str, text: str) -> None:
    """Store what `rowtailor discover` printed, for a source that cannot be asked for its tables."""
    load_draft(actor.console, pipeline)
    tables = decode_schema_file(text.encode(), pipeline, "This file")
    if not tables:
        raise RowtailorError("This file has no tables.", "Make it from events of each table.")
    row = {"content": to_schema_file(tables), "author": actor.name, "updated_at": now()}
    actor.console.store.put(schema_files, pipeline=pipeline, **row)
    actor.console.catalogs.clear()


@action(Role.EDITOR, changes=True)
def delete_schema_file(actor: Actor, pipeline: str) -> None:
    """Remove a pipeline's schema file."""
    actor.console.store.execute(schema_files.delete().filter_by(pipeline=pipeline))
    actor.console.catalogs.clear()
