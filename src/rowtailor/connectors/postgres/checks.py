"""Finds everything that would stop capture from PostgreSQL. It only reads."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import starmap

from psycopg.rows import namedtuple_row

from rowtailor.capture.checks import (
    START_OVER,
    source_problem,
)
from rowtailor.capture.source import Pipeline
from rowtailor.connectors.postgres import catalog, replication, set_aside
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.embedded.snapshot_properties import check_snapshot_properties
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.replication import Publication, Slot
from rowtailor.connectors.postgres.state import PostgresState
from rowtailor.connectors.postgres.table_checks import NOT_OWNED, TableChecker
from rowtailor.connectors.postgres.watch import CatalogWatch
from rowtailor.diagnostics import Code, Diagnostic, Outage

_OLDEST_SERVER = 140000
_MAX_NAME_LENGTH = 63

_SERVER = """
    SELECT current_setting('wal_level') AS wal_level,
           pg_is_in_recovery() AS is_standby,
           current_setting('synchronous_standby_names') AS standby_names,
           quote_ident(current_user) AS role,
           quote_ident(current_database()) AS database,
           (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user)
               OR EXISTS (
                   SELECT FROM pg_roles
                   WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')
               ) AS may_replicate,
           has_database_privilege(current_database(), 'CREATE') AS may_create,
           (SELECT bool_and(has_function_privilege(oid, 'EXECUTE')) FROM pg_proc
            WHERE proname = 'pg_logical_emit_message') AS may_emit,
           current_setting('max_replication_slots')::int
               - (SELECT count(*) FROM pg_replication_slots) AS free_slots,
           current_setting('max_wal_senders')::int
               - (SELECT count(*) FROM pg_stat_replication) AS free_senders,
           ARRAY(
               SELECT oid::regtype::text FROM pg_type t WHERE typcategory = 'E'
                   AND NOT EXISTS (SELECT FROM pg_enum WHERE enumtypid = t.oid)
           ) AS enums_without_labels
"""


@dataclass
class ServerCheck:
    """What the checks read from the server, and the problems that they found."""

    tables: list[Table] = field(default_factory=list)
    slot: Slot | None = None
    publication: Publication | None = None
    set_aside: dict[str, Diagnostic] = field(default_factory=dict)
    kept_published: list[Table] = field(default_factory=list)
    """Tables that are set aside, and would lose their row filter or column list if unpublished."""
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def put_aside(self, problems: dict[str, Diagnostic], watch: CatalogWatch) -> None:
        self.set_aside |= problems
        self.diagnostics += starmap(set_aside.to_warning, problems.items())
        for table in self.tables:
            definition = watch.now.tables.get(table.oid)
            if table.name in problems and definition and definition.restriction:
                self.kept_published.append(table)
        self.tables = [table for table in self.tables if table.name not in problems]


def check_server(
    connection: Connection,
    options: PostgresOptions,
    pipeline: Pipeline,
    state: PostgresState,
    watch: CatalogWatch,
    *,
    to_run: bool,
) -> ServerCheck:
    """Unless the pipeline is about `to_run`, it is no problem that its slot is being read."""
    if connection.info.server_version < _OLDEST_SERVER:
        cause = f"The server is PostgreSQL {connection.info.server_version // 10000}."
        problem = source_problem(Code.SERVER_SETTING, cause, "Upgrade it to 14 or later.", "host")
        return ServerCheck(diagnostics=[problem])
    known = watch.look()
    read_slot = replication.read_released_slot if to_run else replication.read_slot
    oids = catalog.select_tables(known, options.tables, options.exclude_tables).values()
    found = ServerCheck(
        catalog.read_tables(connection, oids),
        read_slot(connection, state.slot),
        replication.read_publication(connection, state.publication),
    )
    checker = _Checker(connection, options, pipeline, state, found, watch)
    parts = connection, options, pipeline, state, watch, found.publication, checker.role, known
    table_checker = TableChecker(*parts)
    problems = {table.oid: list(table_checker.check(table)) for table in found.tables}
    gone, found.diagnostics = set_aside.missing_tables(options, watch, known)
    found.put_aside(
        gone | set_aside.uncapturable_tables(options, watch, found.tables, problems), watch
    )
    if options.runs_debezium(pipeline):
        found.diagnostics += checker.check_for_debezium(pipeline)
    # `check_publication` tells of all tables together that they cannot be published.
    of_tables = (each for table in found.tables for each in problems[table.oid])
    found.diagnostics += (each for each in of_tables if each.path != NOT_OWNED)
    if options.snapshot != "only":
        found.diagnostics += checker.check_settings()
        found.diagnostics += checker.check_publication()
        found.diagnostics += checker.check_slot(to_run)
    elif options.publication:  # The snapshot follows its row filters and column lists.
        found.diagnostics += checker.check_publication()
    return found


class _Checker:
    def __init__(
        self,
        connection: Connection,
        options: PostgresOptions,
        pipeline: Pipeline,
        state: PostgresState,
        found: ServerCheck,
        watch: CatalogWatch,
    ) -> None:
        self.connection = connection
        self.options = options
        self.state = state
        self.found = found
        self.watch = watch
        self.waits_at_start = pipeline.waits_at_start
        self.needs_all_operations = pipeline.is_for_mirror and options.on_rewrite != "warn"
        with connection.cursor(row_factory=namedtuple_row) as cursor:
            self.server = next(cursor.execute(_SERVER))._asdict()
        self.role = self.server["role"]

    def check_for_debezium(self, pipeline: Pipeline) -> Iterator[Diagnostic]:
        tables, advanced = self.found.tables, self.options.advanced
        yield from check_snapshot_properties(self.connection, tables, advanced)
        # Debezium's TypeRegistry reads every type of the database, and expects labels of these.
        for name in self.server["enums_without_labels"]:
            message = f"Debezium cannot start: {name} is a domain over an enum, or an empty enum."
            fix = (
                "Use the native engine, or put an enum with labels in its place and drop the type."
            )
            yield source_problem(Code.NOT_CAPTURABLE, message, fix, "database")
        has_cents = catalog.read_money_digits(self.connection) == 2
        for table in self.found.tables:
            for name in () if has_cents else table.money_columns:
                if not pipeline.columns.excludes(table.name, name):
                    message = f"Debezium reads two decimals in {table.name}.{name}, which is wrong."
                    fix = "Use the native engine, or list the column under `columns.exclude`."
                    yield source_problem(Code.NOT_CAPTURABLE, message, fix, "tables")
            if len({name.lower() for name in table.columns}) < len(table.columns):
                message = f"Two columns of {table.name} differ only in case, which stops Debezium."
                fix = "Use the native engine, or rename one of them."
                yield source_problem(Code.NOT_CAPTURABLE, message, fix, "tables")

    def check_settings(self) -> Iterator[Diagnostic]:
        server, restart = self.server, "and restart the server."
        if server["is_standby"]:
            yield source_problem(
                Code.SERVER_SETTING, "This is a standby.", "Use the primary.", "host"
            )
        if server["wal_level"] != "logical":
            message = f"wal_level is {server['wal_level']}, and capture needs logical."
            fix = f"Run: ALTER SYSTEM SET wal_level = logical; {restart}"
            yield source_problem(Code.SERVER_SETTING, message, fix, "host")
        if self.found.slot is None and server["free_slots"] < 1:
            fix = f"Drop a slot that is not used, or raise max_replication_slots {restart}"
            yield source_problem(Code.SERVER_SETTING, "No replication slot is free.", fix, "host")
        if server["free_senders"] < 1 and not (self.found.slot and self.found.slot.reader_pid):
            fix = f"Raise max_wal_senders {restart}"
            yield source_problem(Code.SERVER_SETTING, "No WAL sender is free.", fix, "host")
        if "*" in server["standby_names"]:
            message = (
                "synchronous_standby_names has *, so the pipeline may be taken for a synchronous"
                " standby, and the application's commits then wait for its sink."
            )
            yield source_problem(
                Code.SERVER_SETTING, message, "List the standbys by name there.", "host"
            )
        if not server["may_replicate"]:
            message = f"{self.role} lacks the REPLICATION privilege."
            fix = f"Run: ALTER ROLE {self.role} REPLICATION;"
            yield source_problem(Code.MISSING_PRIVILEGE, message, fix, "user")
        if not server["may_emit"]:
            message = f"{self.role} may not call pg_logical_emit_message, which moves an idle slot."
            fix = f"Grant {self.role} EXECUTE on both forms of that function."
            yield source_problem(Code.MISSING_PRIVILEGE, message, fix, "user")

    def check_publication(self) -> Iterator[Diagnostic]:
        name, publication = self.state.publication, self.found.publication
        tables = self.found.tables
        if not tables:
            return
        create = replication.publication_sql(self.connection, name, tables).as_string()
        if publication is None and self.state.lsn is not None and not self._can_remake():
            message = f'The publication "{name}" was dropped, so changes may have been missed.'
            fix = "Make it again as it was." if self.watch.last else START_OVER
            yield source_problem(Code.PUBLICATION, message, fix, "publication")
        elif publication is None and self.options.publication:
            message = f'There is no publication "{name}".'
            yield source_problem(Code.PUBLICATION, message, f"Run: {create};", "publication")
        elif publication is None and self.options.slot and self.options.snapshot == "never":
            message = "What the slot holds can be read only through a publication older than it."
            yield source_problem(
                Code.PUBLICATION, message, "Name that one as `publication`.", "slot"
            )
        elif publication is None or self.state.owns_publication:
            yield from self._check_may_publish(create)
        else:
            yield from self._check_foreign_publication(publication)

    def _can_remake(self) -> bool:
        """Without its row filters and column lists, it would show what they have held back."""
        last = self.watch.last
        is_plain = last is not None and not any(t.restriction for t in last.catalog.tables.values())
        return is_plain and self.state.owns_publication

    def _check_may_publish(self, create: str) -> Iterator[Diagnostic]:
        name, publication = self.state.publication, self.found.publication
        tables = self.found.tables
        published = set(publication.tables if publication else ())
        if foreign := [t.name for t in tables if not t.is_owned and t.name not in published]:
            cause = f"only the owner of {', '.join(foreign)} has that privilege"
        elif publication is None and not self.server["may_create"]:
            cause = f"it lacks the CREATE privilege on the database {self.server['database']}"
        else:
            return
        fix = f"Have the tables' owner run: {create}; and write `publication: {name}`."
        if publication is not None:
            alter = replication.republishing_sql(self.connection, name, tables)
            fix = f"Have a superuser run: {alter.as_string()};"
        yield source_problem(
            Code.MISSING_PRIVILEGE, f"{self.role} cannot publish: {cause}.", fix, "user"
        )

    def _check_foreign_publication(self, publication: Publication) -> Iterator[Diagnostic]:
        name = self.state.publication
        alter = f"Have its owner run: ALTER PUBLICATION {name}"
        if skipped := publication.skipped_operations:
            message = f'The publication "{name}" leaves out every {" and ".join(skipped)}.'
            fix = f"{alter} SET (publish = 'insert, update, delete, truncate');"
            # A mirror that was whole would go wrong in silence.
            is_fatal = self.needs_all_operations and self.watch.has_lost_operations()
            code = Code.PUBLICATION if is_fatal else Code.PUBLICATION_SKIPS
            yield source_problem(code, message, fix, "publication")

    def check_slot(self, to_run: bool) -> Iterator[Diagnostic]:
        if problem := self._slot_problem(to_run):
            yield source_problem(
                Code.SLOT, f'The slot "{self.state.slot}" {problem[0]}', problem[1], "slot"
            )

    def _slot_problem(self, to_run: bool) -> tuple[str, str] | None:
        slot, name, position = self.found.slot, self.state.slot, self.state.lsn
        if len(name) > _MAX_NAME_LENGTH:
            return "has too long a name.", "Shorten `name` or `environment`."
        if slot is None:
            create = f"Run: SELECT pg_create_logical_replication_slot('{name}', 'pgoutput');"
            return ("does not exist.", create) if self.options.slot else None
        if not (self.options.slot or self.state.owns_slot):
            return (
                "exists, and this pipeline's state says that it did not create it.",
                "It may be another pipeline's, since names that differ only in punctuation or case"
                " give one slot. Choose another `name` or `environment`. If it is this pipeline's,"
                " pass the --state-dir that it ran with, or run `rowtailor move-state` on that"
                " directory if you have added `state` since.",
            )
        if (slot.database, slot.plugin) != (self.options.database, "pgoutput"):
            return "is not a pgoutput slot of this database.", "Name one that is."
        if slot.is_two_phase:
            return "sends transactions before they commit.", "Name one made without two_phase."
        if slot.is_lost and (self.options.slot or position is None):
            fix = "Drop it, and make it again." if self.options.slot else START_OVER
            return "fell too far behind, and the server has removed its WAL.", fix
        if to_run and slot.reader_pid is not None:
            cause = f"is being read by the server's process {slot.reader_pid}."
            if self.waits_at_start and position is not None:
                # It may be left from our last run, until wal_sender_timeout ends it.
                raise Outage(f'The slot "{name}" {cause} A slot serves one reader at a time.')
            return cause, "Stop that reader: a slot serves one at a time."
        return None
