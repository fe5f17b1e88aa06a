"""What makes an existing table unsafe to mirror into, as each database's catalog shows it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rowtailor.connectors.mirror.database import Database, Found, Table
from rowtailor.connectors.mirror.types import ColumnType

_ELSEWHERE = "Choose another table under `sink.names`, or another `sink.schema`."
_POSTGRES_KINDS = {"v": "a view", "m": "a materialized view", "f": "a foreign table"}
_MYSQL_PROXIES = ("MRG_MYISAM", "FEDERATED", "BLACKHOLE")
# Every other collation ignores case or accents, or pads a text with spaces.
_MYSQL_EXACT = ("utf8mb4_0900_bin", "binary")
_POSTGRES_FAMILY = """
    WITH RECURSIVE up (oid) AS (
        SELECT inhparent FROM pg_inherits WHERE inhrelid = {0}
        UNION SELECT inhparent FROM pg_inherits JOIN up ON inhrelid = up.oid
    ), down (oid) AS (
        SELECT inhrelid FROM pg_inherits WHERE inhparent = {0}
        UNION SELECT inhrelid FROM pg_inherits JOIN down ON inhparent = down.oid
    )
    SELECT nspname || '.' || relname AS name, c.oid, c.oid IN (TABLE up) AS is_parent,
           relkind::text, relispartition
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid IN (TABLE up UNION TABLE down)
"""


@dataclass(frozen=True, slots=True)
class Hazard:
    cause: str
    """Ends a sentence that begins with the table's name."""
    fix: str = _ELSEWHERE
    is_adoptable: bool = False
    """Whether it is no more than rows of the user's, which `adopt` takes over."""


def relatives_of(database: Database, name: str) -> list[str]:
    """The tables that share rows with this one, by partitioning or inheritance."""
    if database.dialect != "postgresql":
        return []
    return [row[0] for row in database.run(_POSTGRES_FAMILY.format(_postgres_oid(database, name)))]


def is_shadowed(database: Database, name: str) -> bool:
    """PostgreSQL looks for a name in its own catalog before it looks in any other schema."""
    if database.dialect != "postgresql":
        return False
    in_catalog = database.literal(f"pg_catalog.{database.quote(name)}")
    return bool(database.run(f"SELECT 1 WHERE to_regclass({in_catalog}) IS NOT NULL"))


def side_effects(database: Database, name: str) -> Iterator[Hazard]:
    """The ways in which writing this table would change another."""
    match database.dialect:
        case "postgresql":
            yield from _postgres_side_effects(database, name)
        case "mysql":
            yield from _mysql_side_effects(database, name)
        # A mirror's SQLite connection leaves foreign keys off, and DuckDB has no cascades.
        case "sqlite":
            for type_, root in database.run(f"SELECT type, rootpage {_in_sqlite(database, name)}"):
                if not root:
                    yield _not_a_table("a view" if type_ == "view" else "a virtual table")
        case "duckdb":
            if database.run(f"SELECT 1 FROM duckdb_views() {_in_duckdb(database, name, 'view')}"):
                yield _not_a_table("a view")


def merges(
    database: Database, found: Found, wanted: Table, as_in_source: set[str]
) -> Iterator[Hazard]:
    """The ways in which this table would take two of the source's rows for one.

    `as_in_source` has the key columns whose SQL type is the one that they have in the source.
    """
    if database.dialect == "sqlite":
        ((sql,),) = database.run(f"SELECT sql {_in_sqlite(database, wanted.name)}")
        if re.search(r"\bON\s+CONFLICT\s+(REPLACE|IGNORE)\b", _without_quotes(sql), re.IGNORECASE):
            cause = "has an ON CONFLICT clause, which drops a row without an error"
            yield Hazard(cause, "Make the table without it, or let the mirror make the table.")
    if not wanted.key:
        return  # Rows are only inserted, so a duplicate is an error.
    if database.dialect == "mysql":
        yield from _mysql_indexes(database, wanted)
    collations = _loose_collations(database, wanted.name)
    for column in wanted.key:
        own = next((n for n in found.sql_types if database.is_same_column(n, column)), None)
        if own is None:
            continue
        type_, sql_type = wanted.columns[column], found.sql_types[own]
        exact = f'Give "{own}" the type {database.exact_type(wanted, column)}'
        fix = f"{exact}, or drop the table and let the mirror make it."
        if own in collations and type_.kind in ("text", "bytes", "json"):
            yield _merges(f'compares its key "{own}" by the collation {collations[own]}', fix)
        is_ours = sql_type == database.sql_type(wanted, column)
        if not (is_ours or column in as_in_source or _keeps_apart(database, sql_type, type_)):
            yield _merges(f'has the type {sql_type} for its key "{own}", which is {type_}', fix)


def _merges(cause: str, fix: str) -> Hazard:
    return Hazard(f"{cause}, so rows with different keys would overwrite each other", fix)


def _not_a_table(kind: str) -> Hazard:
    return Hazard(f"is {kind}, so what is written to it would land elsewhere")


def _cascades(table: str, constraint: str) -> Hazard:
    return Hazard(
        f"would pass its deletes and updates on to {table}, by the foreign key {constraint}",
        "Drop that foreign key. The mirror also deletes a row when its key changes.",
    )


def _keeps_apart(database: Database, sql_type: str, type_: ColumnType) -> bool:
    """Whether a column of this SQL type holds each value of a type as it is, or refuses it."""
    sql, kind = sql_type.lower(), type_.kind
    if database.dialect == "sqlite":
        # By SQLite's rules of affinity, any other column turns "01" into 1.
        is_verbatim = "int" not in sql and (not sql or re.search("char|clob|text|blob", sql))
        is_real = re.search("real|floa|doub", sql)
        is_no_number = kind in ("date", "time", "timetz", "timestamp", "timestamptz", "uuid")
        is_exact = kind in ("boolean", "float", "bytes", "unknown") or is_no_number
        is_small = kind == "integer" and (not is_real or type_.size <= 32)
        return bool(is_verbatim or is_exact or is_small or (_is_whole(type_) and "int" in sql))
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
            return is_integer and _is_whole(type_)
        case "float":
            return sql.startswith("double") or sql == "numeric"
        case "text":
            return (sql.startswith("enum") and database.dialect != "mysql") or (
                sql == "uuid" and type_.is_guessed
            )
        case "timestamp" | "timestamptz" | "time" | "timetz" | "span":
            # Without a number, MySQL keeps whole seconds and the others keep microseconds.
            digits = numbers[0] if numbers else 0 if database.dialect == "mysql" else 6
            family = r"timestamp|datetime" if kind.startswith("timestamp") else r"time|interval"
            return digits >= 6 and re.match(rf"({family})\b", sql) is not None
        case "bytes":
            return False
    return True


def _is_whole(type_: ColumnType) -> bool:
    return type_.kind == "decimal" and type_.scale == 0


def _loose_collations(database: Database, name: str) -> Mapping[str, str]:
    """By column, the collations under which two different texts are equal."""
    match database.dialect:
        case "postgresql":
            rows = database.run(
                "SELECT attname, collname FROM pg_attribute"
                " LEFT JOIN pg_index ON indrelid = attrelid AND indisprimary"
                " JOIN pg_collation c ON c.oid IN (attcollation,"
                " indcollation[array_position(indkey::int2[], attnum)])"
                f" WHERE attrelid = {_postgres_oid(database, name)} AND NOT collisdeterministic"
            )
        case "mysql":
            rows = database.run(
                "SELECT column_name, collation_name FROM information_schema.columns"
                f" {_in_mysql(database, name)} AND collation_name NOT IN {_MYSQL_EXACT}"
            )
        case "sqlite":
            # A column's own collation decides what a delete finds, and an index's what is unique.
            table = database.quote(name)
            columns = database.run(f"SELECT name FROM pragma_table_info({database.literal(name)})")
            rows = [
                (column, "NOCASE" if ignores_case else "RTRIM")
                for (column,) in columns
                for ignores_case, ignores_spaces in database.run(
                    f"SELECT c = 'A', c = 'a ' FROM (SELECT {database.quote(column)} AS c"
                    f" FROM {table} WHERE 0 UNION ALL SELECT 'a')"
                )
                if ignores_case or ignores_spaces
            ]
            rows += database.run(
                f"SELECT x.name, x.coll FROM pragma_index_list({database.literal(name)}) AS i,"
                " pragma_index_xinfo(i.name) AS x"
                " WHERE i.origin = 'pk' AND upper(x.coll) <> 'BINARY'"
            )
        case _:
            # DuckDB's catalog shows a collation only in the table's own statement.
            ((sql,),) = database.run(
                f"SELECT sql FROM duckdb_tables() {_in_duckdb(database, name, 'table')}"
            )
            column = r'[(,] ?("(?:[^"]|"")+"|\w+) VARCHAR[^,]*? COLLATE "?([\w.]+)'
            rows = [
                (own.removeprefix('"').removesuffix('"').replace('""', '"'), collation)
                for own, collation in re.findall(column, sql)
                if collation.lower() not in ("binary", "c", "posix")
            ]
    return dict(rows)


def _postgres_oid(database: Database, name: str) -> str:
    qualified = f"{database.quote(database.current_schema())}.{database.quote(name)}"
    return f"to_regclass({database.literal(qualified)})::oid"


def _postgres_side_effects(database: Database, name: str) -> Iterator[Hazard]:
    oid = _postgres_oid(database, name)
    ((kind, has_rules, hides_rows),) = database.run(
        "SELECT relkind::text, EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid),"
        f" row_security_active(c.oid) FROM pg_class c WHERE c.oid = {oid}"
    )
    if kind not in ("r", "p"):
        yield _not_a_table(_POSTGRES_KINDS.get(kind, "no table"))
    if has_rules:
        yield Hazard("has a rule, which sends what is written to it elsewhere", "Drop the rule.")
    if hides_rows:
        yield Hazard("may hold rows that a policy hides from the sink's user", is_adoptable=True)
    family = database.run(_POSTGRES_FAMILY.format(oid))
    for other, _, is_parent, other_kind, is_partition in family:
        if is_parent:
            yield Hazard(f"is part of {other}, which would change with it")
        elif other_kind == "f":
            yield Hazard(f"leads to the foreign table {other}")
        elif not is_partition:
            yield Hazard(f"would delete rows of {other}, which inherits from it", is_adoptable=True)
    written = ", ".join([oid, *(str(row[1]) for row in family)])
    for table, constraint in database.run(
        "SELECT conrelid::regclass::text, conname FROM pg_constraint"
        f" WHERE contype = 'f' AND confrelid IN ({written})"
        " AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))"
    ):
        yield _cascades(table, constraint)


def _in_mysql(database: Database, name: str) -> str:
    schema = database.literal(database.current_schema())
    return f"WHERE table_schema = {schema} AND table_name = {database.literal(name)}"


def _mysql_side_effects(database: Database, name: str) -> Iterator[Hazard]:
    tables = f"information_schema.tables {_in_mysql(database, name)}"
    for type_, engine in database.run(f"SELECT table_type, engine FROM {tables}"):
        if type_ != "BASE TABLE":
            yield _not_a_table("a view")
        elif str(engine).upper() in _MYSQL_PROXIES:
            yield _not_a_table(f"a {engine} table")
    for table, constraint in database.run(
        "SELECT concat(constraint_schema, '.', table_name), constraint_name"
        " FROM information_schema.referential_constraints"
        f" WHERE unique_constraint_schema = {database.literal(database.current_schema())}"
        f" AND referenced_table_name = {database.literal(name)}"
        " AND (delete_rule NOT IN ('RESTRICT', 'NO ACTION')"
        " OR update_rule NOT IN ('RESTRICT', 'NO ACTION'))"
    ):
        yield _cascades(table, constraint)


def _mysql_indexes(database: Database, wanted: Table) -> Iterator[Hazard]:
    """MySQL's upsert updates whichever row the new one collides with, in any unique index."""
    whole_columns: dict[str, set[str]] = {}
    for index, column, prefix in database.run(
        "SELECT index_name, column_name, sub_part FROM information_schema.statistics"
        f" {_in_mysql(database, wanted.name)} AND NOT non_unique"
    ):
        whole_columns.setdefault(index, set()).update([] if prefix else [str(column).lower()])
    for index, columns in whole_columns.items():
        if not columns >= {name.lower() for name in wanted.key}:
            yield _merges(
                f"has the unique index {index}, which does not hold all of the source's key",
                f"Key the table by all of {', '.join(wanted.key)}, with no other unique index.",
            )


def _in_sqlite(database: Database, name: str) -> str:
    named = f"name = {database.literal(name)} COLLATE NOCASE"
    return f"FROM sqlite_master WHERE type IN ('table', 'view') AND {named}"


def _in_duckdb(database: Database, name: str, kind: str) -> str:
    return (
        "WHERE database_name = current_database()"
        f" AND lower(schema_name) = lower({database.literal(database.current_schema())})"
        f" AND lower({kind}_name) = lower({database.literal(name)})"
    )


def _without_quotes(sql: str) -> str:
    """SQLite's statement, less its texts, quoted names and comments."""
    quoted = r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?\*/"""
    return re.sub(quoted, " ", sql, flags=re.DOTALL)
