"""Whether a table's key names one row. A sink that goes by key loses all others that share it."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from rowtailor.capture.source import Pipeline
from rowtailor.diagnostics import Code, Diagnostic
from rowtailor.events.table import is_table_match

SAMPLED_ROWS = 100_000
"""So many of a table's rows are searched for a key that two of them have."""


def chosen_key(pipeline: Pipeline, table: str) -> str | None:
    """The entry of `keys` that is meant for a table."""
    return next((pattern for pattern in pipeline.keys if is_table_match(table, pattern)), None)


def check_chosen_key(
    pipeline: Pipeline,
    table: str,
    unique_keys: Iterable[Sequence[str]],
    has_repeats: Callable[[Sequence[str]], bool],
) -> Iterator[Diagnostic]:
    """Other sinks may well be keyed by what many rows have, to keep those rows in order."""
    if (entry := chosen_key(pipeline, table)) is None or not pipeline.needs_unique_keys:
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
