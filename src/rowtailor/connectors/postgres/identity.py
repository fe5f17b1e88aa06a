"""The refusal of a table without a replica identity, which a schema file is enough to see."""

from collections.abc import Iterable

from rowtailor.diagnostics import Code, Diagnostic


def no_replica_identity(table: str, lacking: Iterable[str]) -> Diagnostic:
    """`lacking` is the table, or its partitions, spelt for SQL."""
    cure = " ".join(f"ALTER TABLE {name} REPLICA IDENTITY FULL;" for name in lacking)
    return Diagnostic(
        Code.NO_REPLICA_IDENTITY,
        ("source", "tables"),
        f"{table} has no replica identity. Once it is published, the application's UPDATEs and"
        " DELETEs on it fail.",
        f"Add a primary key, or run: {cure}",
    )
