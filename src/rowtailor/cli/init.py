"""`rowtailor init`."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from rowtailor.analysis.check import check_file, check_spec
from rowtailor.analysis.schemas import discover_schemas
from rowtailor.connectors.registry import load_connector
from rowtailor.diagnostics import Code, RowtailorError, SpecError, did_you_mean
from rowtailor.events.table import TableSchema
from rowtailor.options.urls import UrlOptions
from rowtailor.spec.load import load_spec, validate_spec
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of
from rowtailor.spec.starter import needed_sql, source_type_for, to_pipeline_name, to_starter

_say = partial(typer.echo, err=True)
_ask = partial(typer.prompt, err=True)


def init(
    spec_file: Annotated[
        Path | None,
        typer.Argument(metavar="SPEC", help="The file to write. Default: <name>.yaml."),
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="The database, as postgres://user@host/database or the like.")
    ] = None,
    tables: Annotated[
        list[str] | None,
        typer.Option(
            "--table", help="A table or a glob. Repeat it. Default: all that can be captured."
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The pipeline's name. Default: the database's.")
    ] = None,
    password_env: Annotated[
        str | None,
        typer.Option(metavar="VARIABLE", help="Where the password is. Default: <NAME>_PASSWORD."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace SPEC if it exists.")] = False,
) -> None:
    """Write a first spec for a database, and check it. Without --url, it asks.

    If the server needs more, the SQL for that is printed, and the exit status is 1.

    Example: rowtailor init --url postgres://cdc@localhost/shop --table public.orders
    """
    connection = _ask_connection() if url is None else _to_source(url)
    source = _to_spec("init", connection).source
    assert isinstance(source, UrlOptions)
    name = name or to_pipeline_name(getattr(source, "database", None) or "")
    spec_file = spec_file or Path(f"{name}.yaml")
    if spec_file.exists() and not force:
        raise RowtailorError(f"{spec_file} exists.", "Name another file, or pass --force.")

    variable = password_env or f"{to_pipeline_name(name).upper()}_PASSWORD"
    stored = os.environ.get(variable)
    if secret := getattr(source, "password", None):
        os.environ[variable] = secret.reveal(())
    elif url is None and stored is None and (typed := _ask_password()):
        os.environ[variable] = typed
    has_password = variable in os.environ or password_env is not None
    if has_password and not secret:
        connection["password"] = {"env": variable}

    found = _list_tables(_to_spec(name, connection), None if has_password else variable)
    chosen = _choose(found, tables, may_ask=url is None or sys.stdin.isatty())
    # If the URL names a schema, the first pattern is <schema>.*, and bare names get that schema.
    prefix = source.table_patterns[0].removesuffix("*")
    chosen = [pattern if "." in pattern else prefix + pattern for pattern in chosen]
    _write(spec_file, to_starter(name, source, chosen, variable if has_password else None))
    if os.environ.get(variable) != stored:
        _say(f"The password is not in it. Give it to later commands with: export {variable}=...")
    _check(spec_file)


def _to_source(url: str) -> dict[str, Any]:
    return {"type": source_type_for(url), "url": url}


def _to_spec(name: str, connection: dict[str, Any]) -> Spec:
    return validate_spec({"name": name, "source": connection | {"tables": "*"}})


def _ask_connection() -> dict[str, Any]:
    answer: str = _ask("Database URL, or the host of a PostgreSQL server", "localhost").strip()
    if "://" in answer:
        return _to_source(answer)
    with_port = re.fullmatch(r"([^:]+):(\d+)", answer)
    host, port = with_port.groups() if with_port else (answer, _ask("Port", 5432))
    parts = {"host": host, "port": int(port), "database": _ask("Database"), "user": _ask("User")}
    return {"type": "postgres"} | parts


def _list_tables(spec: Spec, unset_variable: str | None) -> list[TableSchema]:
    """Errors are reworded to refer to the user's answers, because there is no spec file yet."""

    try:
        return discover_schemas(spec)
    except SpecError as error:
        if all(each.code is Code.NO_SUCH_TABLE for each in error.diagnostics):
            cause = "That database has no tables to capture."
            raise RowtailorError(cause, "Name the database that holds them.") from error
        raise
    except RowtailorError as error:
        fix = re.sub(r"`source\.(\w+)`", r"the \1", error.fix)
        if unset_variable and "password" in fix:
            fix += f" To give one: export {unset_variable}=..."
        raise RowtailorError(error.message, fix) from error


def _ask_password() -> str:
    question = "Password, or nothing if none is needed"
    return str(_ask(question, "", show_default=False, hide_input=sys.stdin.isatty()))


def _choose(found: Sequence[TableSchema], given: list[str] | None, *, may_ask: bool) -> list[str]:
    ready = [table.name for table in found if table.identity != frozenset()]
    for number, table in enumerate(found, 1):
        note = "" if table.identity != frozenset() else "  (no primary key or replica identity)"
        _say(f"{number:4}  {table.name}{note}")
    while not given and may_ask:
        answer = _ask("Tables, by number, name or glob, with commas between", "all with a key")
        if answer == "all with a key":
            break
        try:
            return _to_patterns(re.split(r"\s*,\s*|(?<=\d) +(?=\d)", answer.strip()), found)
        except RowtailorError as error:
            _say(str(error))
    return _to_patterns(given, found) if given else ready or [table.name for table in found]


def _to_patterns(answers: list[str], found: Sequence[TableSchema]) -> list[str]:
    names = {str(number): table.name for number, table in enumerate(found, 1)}
    patterns = [names.get(answer, answer) for answer in answers if answer]
    for pattern in patterns or [""]:
        if not any(table.matches(pattern) for table in found):
            fix = did_you_mean(pattern, names.values(), "Choose from the list.")
            raise RowtailorError(f'"{pattern}" matches no table.', fix)
    return patterns


def _write(spec_file: Path, text: str) -> None:
    try:
        spec_file.write_text(text, encoding="utf-8")
    except OSError as error:
        cause = f"Cannot write {spec_file}: {error.strerror}."
        raise RowtailorError(cause, "Name another file.") from error
    _say(f"Wrote {spec_file}.")


def _with_tables_listed(spec: Spec) -> Spec:
    """A listed table is not set aside, so the SQL that is printed prepares it too."""
    source, pipeline = pipeline_of(spec)
    names = [table.name for table in load_connector(source, pipeline).discover()]
    return spec.model_copy(update={"source": source.model_copy(update={"tables": names})})


def _check(spec_file: Path) -> None:
    diagnostics = check_file(spec_file)
    if any(each.code is Code.TABLE_SET_ASIDE for each in diagnostics):
        diagnostics = check_spec(_with_tables_listed(load_spec(spec_file)))
    for diagnostic in diagnostics:
        _say(str(diagnostic))
    errors = [diagnostic for diagnostic in diagnostics if diagnostic.is_error]
    if not errors:
        _say(f"It passes `check`. Next: rowtailor run {shlex.quote(str(spec_file))}")
        return
    if statements := list(needed_sql(errors)):
        _say("\nThat SQL, on standard output, for an administrator to run in this database:")
        typer.echo("\n".join(statements))
        _say("")
    _say(f"Once that is mended: rowtailor check {shlex.quote(str(spec_file))}")
    raise typer.Exit(1)
