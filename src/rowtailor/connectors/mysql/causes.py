"""Why a table's rows can change without events. The state directory stores these names."""

from rowtailor.capture.missed import Cause

CAUSES = {
    # From the statements that change a table: see alterations.py.
    "replaced": Cause("was dropped or replaced by another table", "copies"),
    "partition": Cause("has lost or gained the rows of a partition", "copies"),
    "key": Cause("has another key", "copies"),
    "filled": Cause("has a new column with values", "copies"),
    "retyped": Cause("has a column whose values were converted", "copies"),
    "renamed": Cause("has a column under a name that was free or another's", "mirrors"),
    "foreign_key": Cause("has lost a foreign key, which may have cascaded", "mirrors"),
    "undefined": Cause("was altered in a way that Debezium does not understand", "all"),
    # From the log's other events: see BinlogGaps.java.
    "cascade": Cause("was changed by a foreign key's cascade", "mirrors", recurs=True),
    "statement": Cause("was named by a write that is logged as a statement", "all", recurs=True),
    "partial_rows": Cause("was written by a session that logs partial rows", "all", recurs=True),
    "rollback": Cause("has logged changes that were rolled back", "all", recurs=True),
    "earlier_xa": Cause("may be part of an XA transaction from before the start", "all"),
    "incident": Cause("may be among changes that the server has failed to log", "all"),
    "failover": Cause("has no key to tell a change that a new server sends again", "mirrors"),
    # From `combined`.
    "several": Cause("was altered, and has writes whose rows the log lacks or has wrong", "all"),
}
_WIDTHS = ("mirrors", "copies", "all")


def combined(first: str, second: str) -> str:
    """A cause that stands for both. It concerns the sinks of either, and recurs only if both do."""
    causes = {name: CAUSES[name] for name in (first, second, "several")}
    concerns = max(causes[first].concerns, causes[second].concerns, key=_WIDTHS.index)
    recurs = causes[first].recurs and causes[second].recurs
    return next(
        n for n, each in causes.items() if (each.concerns, each.recurs) == (concerns, recurs)
    )
