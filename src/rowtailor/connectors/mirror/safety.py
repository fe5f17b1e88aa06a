"""What makes an existing table unsafe to mirror into."""

import re
from dataclasses import dataclass

from rowtailor.connectors.mirror.types import ColumnType


@dataclass(frozen=True, slots=True)
class TableProblem:
    cause: str
    """Ends a sentence that begins with the table's name."""
    fix: str = "Choose another table under `sink.names`, or another `sink.schema`."
    is_adoptable: bool = False
    """Whether the only harm is to the user's rows, which `adopt: true` permits."""


def merges_rows(cause: str, fix: str) -> TableProblem:
    return TableProblem(f"{cause}, so rows with different keys would overwrite each other", fix)


def not_a_table(kind: str) -> TableProblem:
    return TableProblem(f"is {kind}, so what is written to it would land elsewhere")


def cascades(table: str, constraint: str) -> TableProblem:
    return TableProblem(
        f"would pass its deletes and updates on to {table}, by the foreign key {constraint}",
        "Drop that foreign key. The mirror also deletes a row when its key changes.",
    )


def keeps_apart(sql_type: str, type_: ColumnType, default_precision: int = 6) -> bool:
    """`default_precision` is how many digits of a second a time has whose type does not say."""
    sql, kind = sql_type.lower(), type_.as_in_0_1.kind
    if re.match(r"(tiny|medium|long)?(text|blob)$|varchar|character varying|varbinary|bytea", sql):
        return True
    numbers = [int(each) for each in re.findall(r"\d+", sql)]
    is_decimal = sql.startswith(("numeric", "decimal"))
    is_integer = re.match(r"u?(tiny|small|medium|big|huge)?int(eger)?\b", sql) is not None
    match kind:
        case "integer":
            return is_integer or is_decimal or (sql.startswith("double") and type_.size <= 32)
        case "decimal" if is_decimal:
            return not numbers or (type_.scale is not None and numbers[-1] >= type_.scale)
        case "decimal":
            return is_integer and type_.scale == 0
        case "float":
            return sql.startswith("double") or sql == "numeric"
        case "text":
            return sql.startswith("enum") or (sql == "uuid" and type_.is_guessed)
        case "timestamp" | "timestamptz" | "time" | "timetz" | "span":
            digits = numbers[0] if numbers else default_precision
            family = r"timestamp|datetime" if kind.startswith("timestamp") else r"time|interval"
            return digits >= 6 and re.match(rf"({family})\b", sql) is not None
        case "bytes":
            return False
    return True
