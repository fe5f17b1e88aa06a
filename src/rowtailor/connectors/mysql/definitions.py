"""The server's own definitions of tables, at a known offset and without a lock."""

from collections.abc import Collection
from dataclasses import dataclass

from rowtailor.connectors.debezium.connector import Offset
from rowtailor.connectors.mysql import binlog, catalog
from rowtailor.connectors.mysql.alterations import reads_alike
from rowtailor.connectors.mysql.connection import Connection, quoted
from rowtailor.connectors.mysql.context import Context
from rowtailor.diagnostics import RowtailorError

_CHARSETS = """
    SELECT SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME FROM information_schema.SCHEMATA
    UNION ALL SELECT '', @@global.character_set_server
"""


@dataclass(slots=True)
class Definitions:
    offset: Offset
    statements: dict[str, str | None]
    """None for a table that is gone or may not be read."""
    charsets: dict[str, str]
    """By database. The server's own is under ""."""

    @classmethod
    def read(cls, connection: Connection, names: Collection[str]) -> "Definitions":
        """A statement that alters a table is logged before SHOW CREATE TABLE can see or miss it. So
        a definition that is the same before and after the offset was read is the one at it."""

        def read_all() -> dict[str, str | None]:
            return {name: catalog.read_create_statement(connection, name) for name in names}

        earlier, statements = None, read_all()
        while statements != earlier:
            offset = binlog.read_end(connection)
            earlier, statements = statements, read_all()
        return cls(offset, statements, dict(connection.query(_CHARSETS)))

    def adopt(self, context: Context) -> tuple[bool, list[str]]:
        """Put these into the history, which must be at their offset.

        Gives whether that has changed any definition, and the tables that Debezium had misread.
        """
        history, has_changed, misread = context.history, False, []
        for name, sql in self.statements.items():
            is_unconfirmed = name in history.unconfirmed
            history.unconfirmed.discard(name)
            if sql is None or (name in history.tables and not is_unconfirmed):
                continue
            self._define_database(context, database := name.partition(".")[0])
            records = context.rows.parse(database, sql)
            live = next((c for each in records for c in each.get("tableChanges", ())), None)
            logged = history.tables.get(name)
            if live is None and logged is None and name in context.tables:
                raise RowtailorError(
                    f"Debezium cannot parse the definition of {name}.",
                    "Put the table under `source.exclude_tables`.",
                )
            if live and not (logged and reads_alike(logged["table"], live["table"])):
                if logged:
                    history.undefine(name, binlog.to_text(self.offset), "")
                history.define(name, live)
                has_changed = True
                misread += [name] if logged else []
        return has_changed, misread

    def _define_database(self, context: Context, database: str) -> None:
        """A later CREATE TABLE may leave its character set to its database's."""
        statements = context.history.statements
        if "" not in statements:
            statements[""] = [f"SET character_set_server = {self.charsets['']}"]
        if database not in statements and database in self.charsets:
            charset = self.charsets[database]
            statements[database] = [f"CREATE DATABASE {quoted(database)} CHARSET {charset}"]
