"""A run of changes to a keyed table, folded into the last state of each row."""

from collections import defaultdict
from operator import add

from rowtailor.connectors.mirror.cells import Cells
from rowtailor.connectors.mirror.database import Database, Table
from rowtailor.connectors.mirror.ledger import Ledger
from rowtailor.connectors.mirror.moves import Moves, filled
from rowtailor.connectors.mirror.runs import REMOVALS, Run
from rowtailor.events.event import INSERT, SNAPSHOT
from rowtailor.events.unavailable import UNAVAILABLE


class Changes:
    def __init__(self, database: Database, table: Table, run: Run) -> None:
        self.keys = run.key_cells(database, table, run.keys)
        self.lacks_values = False
        """Whether a row came with unavailable values, and the mirror did not have them."""
        self._database, self._table, self._run = database, table, run
        self._others = list(table.columns)[len(table.key) :]
        self._rows: dict[Cells, Cells] = {}
        self._removed: set[Cells] = set()

    def apply(self, ledger: Ledger, epoch: str, *, may_be_new: bool) -> None:
        database, table, run = self._database, self._table, self._run
        images, is_whole = run.other_cells(database, table)
        if is_whole and len(images) == len(self.keys):
            self._rows = dict(zip(self.keys, images, strict=True))
        else:
            self._fold(images, Moves(database, ledger, table, run, self.keys, images, epoch))
        database.delete(table, list(self._removed))
        if not is_whole:
            self._update_partial_rows()
        if self._rows:
            seem_new = may_be_new and {event.op for event in run.events} <= {INSERT, SNAPSHOT}
            rows = list(map(add, self._rows, self._rows.values()))
            database.upsert(table, list(table.columns), rows, seem_new=seem_new)

    def _fold(self, images: list[Cells], moves: Moves) -> None:
        rows, removed, next_image = self._rows, self._removed, iter(images).__next__

        def current(key: Cells) -> Cells | None:
            stored = None if key in removed else moves.stored.get(key)
            return filled(rows[key], stored) if key in rows else stored

        for index, (event, key) in enumerate(zip(self._run.events, self.keys, strict=True)):
            if event.op in REMOVALS:
                if index in moves.departures:
                    moves.depart(index, current(key))
                rows.pop(key, None)
                removed.add(key)
            elif index in moves.arrivals:
                rows[key] = moves.arrive(index, next_image(), current)
            else:
                image = next_image()
                rows[key] = filled(image, rows.get(key)) if UNAVAILABLE in image else image
        moves.save()

    def _update_partial_rows(self) -> None:
        """Large values that did not change stay where they are, and are not read."""
        database, table, rows = self._database, self._table, self._rows
        partial = [key for key, cells in rows.items() if UNAVAILABLE in cells]
        stored = database.fetch(table, (), partial)
        groups: dict[tuple[str, ...], list[Cells]] = defaultdict(list)
        for key in partial:
            if key in stored:
                cells = dict(zip(self._others, rows.pop(key), strict=True))
                sent = {name: cell for name, cell in cells.items() if cell is not UNAVAILABLE}
                groups[tuple(sent)].append((*key, *sent.values()))
            else:
                self.lacks_values = True
                rows[key] = filled(rows[key], (None,) * len(self._others))
        for names, group in groups.items():
            if names:
                database.update(table, (*table.key, *names), group)
