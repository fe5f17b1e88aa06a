"""Adds the columns of the spec's mode to a table, or refuses a mode that the table cannot take."""

import logging

from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.metadata import Metadata, TableState
from rowtailor.connectors.mirror.modes import SYNCED_AT, VALID_FROM, Mode
from rowtailor.connectors.mirror.naming import MirrorError, Naming, key_needed
from rowtailor.connectors.mirror.types import CatalogTable, Table

log = logging.getLogger(__name__)


def mode_of(state: TableState, found: CatalogTable) -> Mode:
    """A table's `_synced_at` is filled for as long as the column is there."""
    return Mode(state.mode, state.has_synced_at and SYNCED_AT in found.sql_types)


def without_own_columns(found: CatalogTable, mode: Mode) -> CatalogTable:
    own = mode.columns
    sql_types = {name: each for name, each in found.sql_types.items() if name not in own}
    return CatalogTable(tuple(name for name in found.key if name not in own), sql_types)


def require_mode(naming: Naming, state: TableState, found: CatalogTable | None) -> None:
    if found is None:
        return
    wanted, name = naming.mode, state.name
    takes_versions = VALID_FROM in found.key and VALID_FROM not in state.key
    if state.mode not in ("current", wanted.name) or (wanted.is_history and not takes_versions):
        loss = "Its primary key allows one row for each key, and no versions."
        if state.mode != "current":
            loss = "The change would lose the rows that the source no longer has."
        raise MirrorError(
            f'The mirror\'s table "{name}" has `mode: {state.mode}`, and the spec has `mode:'
            f" {wanted.name}`. {loss}",
            f'Keep the mode. Or rename the mirror\'s table "{name}", or choose another `schema` or'
            " database: the next run fills a new table from a snapshot, or for files and Kafka"
            " after `rowtailor reset`.",
        )
    if wanted.keeps_rows and state.columns and not state.key:
        raise key_needed(f'The mirror\'s table "{name}"', wanted)
    present = set(map(naming.fold, found.sql_types))
    for column in state.columns:
        if (own := naming.fold(column)) in wanted.columns and own in present:
            raise MirrorError(
                f'The mirror\'s table "{name}" has a column "{column}" from the source, and'
                f" `{wanted.option_for(own)}` needs that name.",
                "Rename the field with a RenameFields step, and run once without that option. If"
                " the column is still in the mirror then, rename or drop it there.",
            )


def lacks_own_columns(naming: Naming, state: TableState, found: CatalogTable) -> bool:
    wanted = naming.mode
    is_recorded = state.mode == wanted.name and state.has_synced_at >= wanted.has_synced_at
    return not (is_recorded and found.sql_types.keys() >= wanted.columns.keys())


def add_own_columns(
    database: Database, metadata: Metadata, naming: Naming, state: TableState, found: CatalogTable
) -> None:
    """It needs a transaction that may change tables, and can be repeated after a crash."""
    require_mode(naming, state, found)
    wanted = naming.mode
    state.mode = wanted.name
    state.has_synced_at |= wanted.has_synced_at
    for name in [each for each in state.columns if naming.fold(each) in wanted.columns]:
        del state.columns[name]  # The user has removed this column of the source's.
        state.lineage.columns.pop(name, None)
        if state.identity:
            state.identity.columns.pop(name, None)
    state.lineage.adopted = [each for each in state.lineage.adopted if each not in wanted.columns]
    metadata.save(naming.fold(state.name), state)
    table = Table(state.name, (), wanted.columns)
    for name in (each for each in wanted.columns if each not in found.sql_types):
        database.add_column(table, name, None)
        log.info('Added "%s" to the mirror\'s table "%s".', name, state.name)
