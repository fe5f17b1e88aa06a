"""The catalog watch: keeps the last picture of the captured tables, and notices when it is old."""

from collections.abc import Collection, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from rowtailor.capture.source import Pipeline
from rowtailor.capture.state import PipelineState, StoredState
from rowtailor.compiler.step import Hiding
from rowtailor.connectors.postgres import catalog
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.definitions import (
    Bound,
    Catalog,
    Storage,
    has_older_row,
    read_catalog,
    read_digest,
    read_versions,
)
from rowtailor.connectors.postgres.missed import Missed, find_missed, with_moved_partitions
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.replication import POSTGRES_15, emit_marker, log_end
from rowtailor.connectors.postgres.state import PostgresState
from rowtailor.events.source_identity import read_postgres_id

_FILE, _VERSION = "catalog.json", 1
_LABELS = """
    SELECT DISTINCT member, e.oid, e.xmin::text FROM unnest(%s::oid[]) member
    JOIN pg_enum known ON known.oid = member JOIN pg_enum e USING (enumtypid)
    WHERE e.enumlabel = %s
"""


class Picture(msgspec.Struct, omit_defaults=True):
    """The catalog as of the last check, after which all that was missed had its remedy."""

    version: int
    database: str
    catalog: Catalog
    patterns: list[str]
    excluded: list[str]
    since_lsn: int
    """Where the first picture was taken. What the stream shows of earlier times is let be."""
    xid: int = 0
    """The picture shows all DDL of transactions older than this."""
    settled: dict[int, int] = {}
    """By the OID of a table or partition: a remedy has covered all that came before this LSN."""
    defaults_until: dict[int, int] = {}
    """By a table's OID: events before this LSN may lack a column that was added with a default."""
    set_aside: dict[str, str] = {}
    """The cause and the fix for each table or name that cannot be captured."""
    away: set[int] = set()
    """The tables that were captured once, and have been renamed away or set aside."""
    suspected: set[int] = set()
    """The tables that were set aside since they may hold hidden values."""
    has_gap: bool = False
    """Whether the stream cannot go on from its position, and has to start at the log's end."""
    noticed: dict[int, str] = {}
    """What only the stream has shown, since it was undone before the next picture."""
    noticed_partitions: dict[int, int] = {}
    """The table of each partition that the stream has shown and the picture lacks."""
    unswept: dict[int, list[list[Bound]]] = {}
    """The partitions whose rows will leave a mirror once their table's snapshot is over."""
    misrouted: dict[int, int] = {}
    """By a table's OID: once the stream is past this LSN, it starts anew and the table is compared.

    PostgreSQL 14 goes on sending a partition's changes as it did before an ATTACH or a DETACH,
    for as long as the connection lasts that has decoded it.
    """


def read_picture(state: PipelineState) -> Picture | None:
    return state.read_file(_FILE, Picture, _VERSION)


class CatalogWatch:
    """One lives from a check to the next."""

    def __init__(
        self,
        connection: Connection,
        options: PostgresOptions,
        pipeline: Pipeline,
        stored: StoredState[PostgresState],
    ) -> None:
        self._connection, self._options, self._pipeline = connection, options, pipeline
        self._stored = stored
        id_ = read_postgres_id(lambda query: connection.execute(query.encode()).fetchall())
        self._database = f"{id_.database} {id_.server or 0}"
        picture = read_picture(pipeline.state)
        last = picture if picture and picture.database == self._database else None
        self.last = last if stored.value.lsn is not None else None
        """None in a new pipeline, and at the first run after an upgrade."""
        self.now = Catalog()
        """It has the tables that are set aside too."""
        self.suspected = set(last.suspected if last else ())
        """They stay so when the pipeline starts anew, as after the loss of its slot."""
        self._digest, self._xid = "", 0
        self._vacuumed: dict[int, bool] = {}
        self._has_changed = self._has_noticed = False
        self.has_skipped = False
        """Whether the stream has left out events that a new check may find to be wanted."""

    # At a check

    def look(self) -> catalog.TableNames:
        """Take a picture. Call it before anything else is read, so that no later DDL is missed."""
        self._digest, self._xid = read_digest(self._connection)
        self._known, self.now = self._read()
        self._versions = read_versions(self._connection, self.now.tables)
        return self._known

    def _read(self) -> tuple[catalog.TableNames, Catalog]:
        known, options = catalog.read_table_names(self._connection), self._options
        oids = catalog.select_tables(known, options.tables, options.exclude_tables).values()
        now = read_catalog(self._connection, self._stored.value.publication, oids)
        for table in now.tables.values():
            # A partition's bounds are values of its columns, so those of hidden ones are not kept.
            hiding = self._pipeline.hiding_in(table.name)
            for bounds in (each.bounds for each in table.storage.values() if each.bounds):
                shown = {n for n, column in table.columns.items() if not hiding(column.name)}
                bounds[:] = [each for each in bounds if shown.issuperset(each.columns)]
        return known, now

    def was_captured(self, oid: int) -> bool:
        return self.last is not None and (oid in self.last.catalog.tables or oid in self.last.away)

    def is_new(self, oid: int, name: str) -> bool:
        """Whether a table has come since the last check, and the stream lacks its first rows."""
        last, definition = self.last, self.now.tables.get(oid)
        if last is None or definition is None or self.was_captured(oid):
            return False
        was_published = definition.memberships and not definition.is_listed
        is_streamed = was_published and name not in last.set_aside
        return catalog.is_selected(name, last.patterns, last.excluded) and not is_streamed

    def missed(self, oid: int, now: Catalog | None = None) -> list[Missed]:
        last, now = self.last, now or self.now
        if last is None or oid not in now.tables or oid not in last.catalog.tables:
            is_back = last is not None and oid in last.away
            return [Missed("rows", "was not captured for a while")] if is_back else []
        old, new = last.catalog.tables[oid], now.tables[oid]
        columns, hiding = self._pipeline.columns, self._pipeline.hiding_in(new.name)
        kept = {n: c for n, c in new.columns.items() if not columns.excludes(new.name, c.name)}
        now = replace(now, tables={oid: replace(new, columns=kept)})
        masks = (Hiding.PARTLY, Hiding.HIDDEN) if self._pipeline.is_for_mirror else ()
        found = list(
            find_missed(last.catalog, now, oid, lambda n: hiding(n) in masks, self._is_vacuumed)
        )
        if last.has_gap:
            found.append(Missed("unpublished", "was without its publication for a while"))
        if cause := last.noticed.get(oid):
            found.append(Missed("rows", cause))
        if oid in self._misrouted_so_far():
            cause = "has a partition that was attached or detached, which PostgreSQL 14 misroutes"
            found.append(Missed("rows", cause, may_be_harmless=True))
        if old.name_version != new.name_version and self._options.runs_debezium(self._pipeline):
            # Debezium leaves out the changes under a name that it was not started with.
            found.append(Missed("rows", "may have had another name for a while"))
        for part, table in last.noticed_partitions.items():
            if table == oid and part not in new.storage:
                found.append(Missed("removed", "had a partition for a short while", part))
        # A mirror needs a new column's default until the last event from before it has come.
        if (self._stored.value.lsn or 0) < last.defaults_until.get(oid, 0) and any(
            old.columns.get(n, c).has_default and not c.has_default for n, c in kept.items()
        ):
            found.append(Missed("rows", "got a column, and was rewritten"))
        return found

    def _misrouted_so_far(self) -> list[int]:
        position, misrouted = self._stored.value.lsn or 0, self.last.misrouted if self.last else {}
        return [oid for oid, until in misrouted.items() if until <= position]

    def _is_vacuumed(self, storage: Storage) -> bool:
        if self.last and storage.file not in self._vacuumed:
            has_one = has_older_row(self._connection, storage.name, self.last.xid)
            self._vacuumed[storage.file] = has_one
        return self._vacuumed[storage.file]

    def accept(
        self,
        captured: Collection[int],
        set_aside: Mapping[str, str],
        settled: Collection[int],
        unswept: dict[int, list[list[Bound]]],
    ) -> None:
        """Store the picture. The stored state must have the remedies for what was missed."""
        options, lsn = self._options, log_end(self._connection)
        last = self.last or Picture(_VERSION, self._database, Catalog(), [], [], lsn)
        tables = {oid: each for oid, each in self.now.tables.items() if oid in captured}
        existing = {oid for oid, _, _ in self._known}
        wanted = {
            oid
            for oid, each in last.catalog.tables.items()
            if catalog.is_selected(each.name, options.tables, options.exclude_tables)
        }
        position = self._stored.value.lsn or 0
        defaulted = [oid for oid in tables if any(m.kind == "default" for m in self.missed(oid))]
        is_14 = self._connection.info.server_version < POSTGRES_15
        moved = with_moved_partitions(last.catalog, self.now, existing) if is_14 else set()

        def with_new(earlier: dict[int, int], oids: Collection[int]) -> dict[int, int]:
            kept = {oid: until for oid, until in earlier.items() if until > position}
            return kept | dict.fromkeys(oids, lsn)

        self.last = Picture(
            version=_VERSION,
            database=self._database,
            catalog=replace(self.now, tables=tables),
            patterns=list(options.tables),
            excluded=list(options.exclude_tables),
            since_lsn=last.since_lsn,
            xid=self._xid,
            settled=with_new(last.settled, settled),
            defaults_until=with_new(last.defaults_until, defaulted),
            set_aside=dict(set_aside),
            away=((last.away | wanted) & existing) - tables.keys(),
            suspected=(self.suspected & existing) - tables.keys(),
            unswept={oid: each for oid, each in unswept.items() if oid in tables},
            misrouted=with_new(last.misrouted, moved & tables.keys()),
        )
        if self.last != replace(last, xid=self._xid):
            self._save()

    def note_own_publishing(self, *, has_new_settings: bool) -> None:
        """Take the changes that the pipeline has just made to its publication into the picture."""
        later = read_catalog(self._connection, self._stored.value.publication, self.now.tables)
        tables = {
            oid: replace(each, memberships=new.memberships, is_listed=new.is_listed)
            if (new := later.tables.get(oid)) and not (each.memberships and new.memberships)
            else each
            for oid, each in self.now.tables.items()
        }
        publication = later.publication if has_new_settings else self.now.publication
        self.now = replace(self.now, publication=publication, tables=tables)

    def has_lost_operations(self) -> bool:
        """Whether the publication has come to leave out updates, say, since the last check."""
        old, new = self.last.catalog.publication if self.last else None, self.now.publication
        return bool(old and new and old.has_all_operations and not new.has_all_operations)

    def note_gap(self) -> None:
        """The server has failed on a change from a time at which the publication did not exist."""
        assert self.last is not None
        self.last.has_gap = True
        self._save()

    def _save(self) -> None:
        self._pipeline.state.write_file(_FILE, msgspec.json.encode(self.last))

    # While streaming

    def is_outdated(self) -> bool:
        """Whether capture must be checked and prepared again."""
        assert self.last is not None
        being_read = {each.id for each in self._stored.value.snapshots}
        can_sweep = any(self.now.tables[oid].name not in being_read for oid in self.last.unswept)
        is_due = can_sweep or bool(self._misrouted_so_far())
        return self.has_changed() or self._has_noticed or is_due

    def has_changed(self) -> bool:
        """Whether DDL has touched the tables since the check. Without any, it takes one query."""
        assert self.last is not None
        if self._has_changed:
            return True
        last, (digest, xid) = self.last, read_digest(self._connection)
        now = self.now if digest == self._digest else self._read()[1]
        self._digest, captured = digest, last.catalog.tables
        is_same = now is self.now or now == self.now
        self._has_changed = not is_same and (
            _without_files(now) != _without_files(self.now)
            or any(self.missed(oid, now) for oid in captured)
        )
        if not self._has_changed:
            last.xid = xid
            if not is_same:  # A TRUNCATE or a VACUUM FULL.
                self.now = now
                last.catalog = replace(now, tables={oid: now.tables[oid] for oid in captured})
                self._save()
        return self._has_changed

    def is_altered(self, connection: Connection, oid: int) -> bool:
        """Whether DDL since the check has changed how a table is read. Any thread may ask."""
        return read_versions(connection, [oid]).get(oid) != self._versions.get(oid, "")

    def is_set_aside(self, oid: int) -> bool:
        """The events of a table that was captured before are still delivered.

        A partition has events of its own only while the publication is set wrongly.
        """
        tables = self.now.tables
        is_known = oid in tables or any(oid in table.storage for table in tables.values())
        return is_known and not self.was_captured(oid)

    def note_skipped(self, oid: int) -> None:
        """The stream has a table's events under a name that is not captured. It may be back."""
        if self.last and oid in self.last.catalog.tables:
            self.has_skipped = True

    def note_partition(self, oid: int, partition: int, lsn: int) -> None:
        last = self.last
        if last and self._is_unsettled(oid, lsn) and lsn >= last.settled.get(partition, 0):
            is_known = partition in last.catalog.tables[oid].storage
            if not (is_known or partition in last.noticed_partitions):
                last.noticed_partitions[partition], self._has_noticed = oid, True
                self._save()

    def note_label(self, oid: int, label: str, lsn: int) -> bool:
        """An event has this label of an enum. Gives whether the picture now vouches for it."""
        if not self._is_unsettled(oid, lsn):
            return False
        assert self.last is not None
        pictured, used = self.last.catalog, {c.type for c in self.now.tables[oid].columns.values()}
        members = [each for type_ in used for each in pictured.types.get(type_, ())]
        found = self._connection.execute(_LABELS, [members, label]).fetchall()
        if members and not found:
            self.note_missed(oid, "has rows with a label that was renamed since", lsn)
        # A label that is newer than the picture may be renamed before the next one is taken.
        types = {
            type_: {new: version for member, new, version in found if member in known} | known
            for type_, known in pictured.types.items()
        }
        if types != pictured.types:
            self.last.catalog = replace(pictured, types=types)
            self._save()
        return bool(found) or not members

    def note_missed(self, oid: int, cause: str, lsn: int) -> bool:
        """Record what an event at this LSN shows. Gives False if a remedy has covered it."""
        if is_new := self._is_unsettled(oid, lsn):
            assert self.last is not None
            self.last.noticed[oid], self._has_noticed = cause, True
            self._save()
        return is_new

    def _is_unsettled(self, oid: int, lsn: int) -> bool:
        last = self.last
        return (
            last is not None
            and oid in last.catalog.tables
            and lsn >= max(last.since_lsn, last.settled.get(oid, 0))
        )

    # The catalog shows today's replica identities, and the stream may hold older events.

    def note_identities(self, tables: Sequence[catalog.Table]) -> None:
        """Store their keys and replica identities, and the LSN by which each had changed."""
        state = self._stored.value
        if keys := {t.oid: t.key for t in tables if state.keys.get(t.oid) != t.key}:
            self._stored.update(keys=state.keys | keys)
        known, seen = state.identities, {table.name: table.identity for table in tables}
        if any(name not in known or known[name] != seen[name] for name in seen):
            changed = [name for name in seen if name in known and known[name] != seen[name]]
            now = emit_marker(self._connection) if changed and state.lsn else 0
            self._stored.update(
                identities=known | seen,
                identity_changed_by=state.identity_changed_by | dict.fromkeys(changed, now),
            )

    def is_identity_known_at(self, table: catalog.Table, lsn: int | None) -> bool:
        """Whether events from this position on were written under the table's replica identity."""
        self.note_identities([table])
        return lsn is None or lsn >= self._stored.value.identity_changed_by.get(table.name, 0)

    def forget_passed_identities(self) -> bool:
        """Forget their changes once the stored position is past them all. Gives True if it did."""
        changes, lsn = self._stored.value.identity_changed_by, self._stored.value.lsn or 0
        if has_passed := bool(changes) and lsn >= max(changes.values()):
            self._stored.update(identity_changed_by={})
        return has_passed


def _without_files(pictured: Catalog) -> Catalog:
    """Without what TRUNCATE, VACUUM FULL and REINDEX change."""
    tables = {
        oid: replace(
            table,
            storage={n: replace(s, file=0, identity_version=0) for n, s in table.storage.items()},
            unique_indexes=[],
        )
        for oid, table in pictured.tables.items()
    }
    return replace(pictured, tables=tables)
