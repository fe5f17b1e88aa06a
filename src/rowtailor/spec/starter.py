"""Writes the first spec for `rowtailor init`, with comments that suggest next steps."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from textwrap import indent
from typing import Any

from ruamel.yaml import YAML

from rowtailor.capture.limits import LIMITS
from rowtailor.connectors.postgres.libpq import to_explicit_tls
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.diagnostics import Code, Diagnostic, RowtailorError
from rowtailor.options import type_names
from rowtailor.options.urls import UrlOptions
from rowtailor.spec.registry import SOURCES

_TEXT = """\
# Check this spec with `rowtailor check`, see its events with `rowtailor preview`,
# and start it with `rowtailor run`.
version: 1

# Destinations are <name>.<schema>.<table>.
{name}
source:
{connection}\
  # Globs work too, such as audit_*.
{tables}\
  # The rows that exist come first, and then their changes. Or: never, only.
  snapshot: initial

# Leave columns out, or mask them, before any step sees them.
# columns:
#   exclude: ["*.*.password"]
#   mask: {{"*.*.card_number": redact}}

# Debezium's own forms are base64 for decimals, and counts from 1970 for times.
{values}

transforms:
  # Deliver each row itself. Without this step, events keep Debezium's envelope.
  - type: Shape
    as: row
    metadata: [op]
  # Deliver only some rows.
  # - type: Keep
  #   rules: [{{column: status, is: paid}}]

# Or: file, table, kafka, http, redis, python.
sink:
  type: stdout
"""
# A slot's errors are left out, because their SQL drops the slot and is only one possible fix.
_FIXED_BY_SQL = (
    *(Code.SERVER_SETTING, Code.MISSING_PRIVILEGE, Code.PUBLICATION),
    *(Code.NO_REPLICA_IDENTITY, Code.NOT_CAPTURABLE),
)


def source_type_for(url: str) -> str:
    """The first source that takes the URL's scheme."""
    scheme = re.split("[+:]", url.removeprefix("jdbc:"))[0].lower()
    types = {
        type_: (type_, *getattr(model, "url_schemes", ()))
        for model in SOURCES
        if issubclass(model, UrlOptions)
        for type_ in type_names(model)
    }
    for type_, schemes in types.items():
        if scheme in schemes:
            return type_
    raise RowtailorError(
        "This is not the URL of a database that Rowtailor captures.",
        f"Write scheme://user@host:port/database, with one of: {', '.join(types)}.",
    )


def to_pipeline_name(database: str) -> str:
    return re.sub(r"\W+", "_", database, flags=re.ASCII).strip("_")[:40].lower() or "pipeline"


def to_starter(
    name: str, source: UrlOptions, tables: Sequence[str], password_variable: str | None
) -> str:
    """The spec's text. It names where the password is kept, and never holds it."""
    given = source.model_dump(mode="json", exclude_unset=True, exclude={"password", "tables"})
    if isinstance(source, PostgresOptions) and (tls := to_explicit_tls(source.written_tls)):
        given["tls"] = tls  # The spec may run where PGSSLMODE and the like are not set.
    connection = _to_yaml({"type": given["type"]} | given)
    if password_variable:
        connection += "# Read from the environment. {file: path} works too.\n"
        connection += _to_yaml({"password": {"env": password_variable}})
    limits = LIMITS.get(given["type"])
    wanted = {"decimals": "text", "timestamps": "iso"}
    values = {k: v for k, v in wanted.items() if limits is None or v in limits.formats[k]}
    return _TEXT.format(
        name=_to_yaml({"name": name}),
        connection=indent(connection, "  "),
        tables=indent(_to_yaml({"tables": list(tables)}), "  "),
        values=_to_yaml({"values": values}).rstrip(),
    )


def needed_sql(diagnostics: Iterable[Diagnostic]) -> Iterator[str]:
    """The statements in the fixes of these errors, each under a comment that gives its reason."""
    # Identities first: a table that is published without one refuses UPDATE and DELETE.
    for each in sorted(diagnostics, key=lambda each: each.code is not Code.NO_REPLICA_IDENTITY):
        statements = re.search(r"\b[Rr]un: (.*;)(.*)", each.fix, flags=re.DOTALL)
        if statements and each.code in _FIXED_BY_SQL:
            yield f"{_to_comment(each.message)}\n{statements[1]}"
            if statements[2].startswith(" and "):
                yield _to_comment("Then" + statements[2].removeprefix(" and"))


def _to_comment(text: str) -> str:
    return f"-- {' '.join(text.split())}"


def _to_yaml(data: dict[str, Any]) -> str:
    writer, text = YAML(), io.StringIO()
    writer.indent(sequence=4, offset=2)
    writer.dump(data, text)
    return text.getvalue()
