"""The checks and error messages that the databases share."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from rowtailor.capture.source import Pipeline
from rowtailor.diagnostics import Code, Diagnostic, Outage, RowtailorError
from rowtailor.events.table import is_table_match

START_OVER = "Run `rowtailor reset`, then run again to take a new snapshot."
SAMPLED_ROWS = 100_000
"""How many of a table's rows are searched for a duplicate key."""

_CHECK_ADDRESS = "Check `source.host` and `source.port`, and that the server is running."


def source_problem(code: Code, message: str, fix: str, *at: str | int) -> Diagnostic:
    """A diagnostic about a key under the spec's `source`."""
    return Diagnostic(code, ("source", *at), message, fix)


def to_connect_error(
    server: str, cause: object, fix: str | None = None, *, may_be_away: bool
) -> RowtailorError:
    """The error for a failed connection. Pass a `fix` for a refusal that waiting will not end.

    Without one, the error is an `Outage` if the server `may_be_away`, and so it is retried.
    """
    message = f"Cannot connect to {server}: {cause}."
    if fix is None and may_be_away:
        return Outage(message)
    return RowtailorError(message, fix or _CHECK_ADDRESS)


def chosen_key(pipeline: Pipeline, table: str) -> str | None:
    """The pattern in the spec's `keys` that matches a table."""
    return next((pattern for pattern in pipeline.keys if is_table_match(table, pattern)), None)


def check_chosen_key(
    pipeline: Pipeline,
    table: str,
    unique_keys: Iterable[Sequence[str]],
    has_repeats: Callable[[Sequence[str]], bool],
) -> Iterator[Diagnostic]:
    """A mirror needs a unique key. Other sinks may use a shared one to keep rows in order."""
    if (entry := chosen_key(pipeline, table)) is None or not pipeline.is_for_mirror:
        return
    key, path = pipeline.keys[entry], ("keys", entry)
    if any(set(key).issuperset(each) for each in unique_keys):
        return
    columns, fix = ", ".join(key), "Choose columns that are unique and never null"
    if has_repeats(key):
        message = f"Rows of {table} share the key ({columns}), so the mirror would lose some."
        yield Diagnostic(Code.SINK_MISFIT, path, message, f"{fix}.")
    else:
        message = (
            f"No constraint keeps two rows of {table} from sharing the key ({columns})."
            " If they ever do, the mirror loses one of them."
        )
        yield Diagnostic(Code.SINK_NOTE, path, message, f"{fix}, or make these so.")


def no_replica_identity(table: str, lacking: Iterable[str]) -> Diagnostic:
    """For PostgreSQL. `lacking` names the table, or its partitions, quoted for SQL."""
    statements = " ".join(f"ALTER TABLE {name} REPLICA IDENTITY FULL;" for name in lacking)
    return Diagnostic(
        Code.NO_REPLICA_IDENTITY,
        ("source", "tables"),
        f"{table} has no replica identity. Once it is published, the application's UPDATEs and"
        " DELETEs on it fail.",
        f"Add a primary key, or run: {statements}",
    )
