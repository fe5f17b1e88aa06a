"""A connector's database, tables and slot as the spec's `source`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rowtailor.capture.limits import LIMITS
from rowtailor.compiler.equivalent import parse_list_option
from rowtailor.connectors.debezium.options import SNAPSHOT_MODES, DatabaseOptions
from rowtailor.connectors.debezium.tls_properties import take_libpq_tls
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.patterns import to_every_glob
from rowtailor.events.table import is_glob
from rowtailor.formats.reader import OWN_MESSAGE_PREFIX
from rowtailor.interop import config
from rowtailor.interop.config import to_variable_name
from rowtailor.interop.import_columns import narrow
from rowtailor.interop.remaining import Remaining
from rowtailor.options import Secret, models_in, type_names
from rowtailor.spec.registry import SOURCES

Data = dict[str, Any]
Kind = type[DatabaseOptions] | None
"""None is PostgreSQL."""

_KINDS = {kind.connector_class: kind for kind in SOURCES if issubclass(kind, DatabaseOptions)}
_SNAPSHOTS = {mode: ours for ours, mode in SNAPSHOT_MODES.items()} | {
    "when_needed": "initial",
    **dict.fromkeys(("never", "schema_only", "recovery", "schema_only_recovery"), "never"),
}
_DEFAULT_SLOT, _DEFAULT_PUBLICATION = "debezium", "dbz_publication"
_BUT_NOT = re.compile(r"\(\?!([^!,]*?)\$\)")
"""How an export says `exclude_tables`."""


def take_kind(properties: Remaining) -> Kind:
    class_name = properties.take("connector.class") or ""
    if class_name != config.POSTGRES_CONNECTOR and class_name not in _KINDS:
        fix = f"These can: {', '.join(LIMITS)}."
        raise RowtailorError(f'A pipeline of "{class_name}" cannot be imported.', fix)
    return _KINDS.get(class_name)


def import_source(properties: Remaining, kind: Kind, pipeline: str) -> Data:
    if kind:
        (type_,) = type_names(kind)
        # Spanner's connector goes by a table's bare name.
        common = _common(properties, kind, kind.property_names, int(type_ != "spanner"))
        return {"type": type_, **common, **kind.take_options(properties.left)}
    excluded = list(dict.fromkeys(_excluded_tables(properties)))
    common = _common(properties, DatabaseOptions, config.POSTGRES_PROPERTIES, 1)
    if isinstance(properties.left.get("database.sslmode"), Secret):
        properties.take("database.sslmode")  # This reports it.
    return {
        "type": "postgres",
        **common,
        "exclude_tables": excluded,
        "tls": take_libpq_tls(properties.left),
        **_slot(properties, pipeline, common["snapshot"]),
        "messages": _has_messages(properties) or None,
    }


def _common(
    properties: Remaining, kind: type[DatabaseOptions], names: Mapping[str, str], dots: int
) -> Data:
    secrets = [o for o, field in kind.model_fields.items() if Secret in models_in(field.annotation)]
    options: Data = {
        option: properties.take_or_refer(name) or None
        if option in config.STAND_INS or option in (*secrets, "password")
        else properties.take(name)
        for option, name in names.items()
    }
    if str(options.get("port")).isdecimal():
        options["port"] = int(options["port"])
    return options | {"tables": _tables(properties, kind, dots), "snapshot": _snapshot(properties)}


def _snapshot(properties: Remaining) -> str | None:
    if properties.left.get("snapshot.mode") != "configuration_based":
        return properties.take_choice("snapshot.mode", _SNAPSHOTS)
    del properties.left["snapshot.mode"]
    has_data, _, streams = (
        properties.take_flag(f"snapshot.mode.configuration.based.{name}", default=False)
        for name in ("snapshot.data", "snapshot.schema", "start.stream")
    )
    return "never" if not has_data else "initial" if streams else "only"


def _tables(properties: Remaining, kind: type[DatabaseOptions], dots: int) -> list[str]:
    tables_property, notes = kind.tables_property, properties.notes
    tables = ["*.*"]
    for name, name_dots in ((tables_property, dots), (kind.schemas_property, 0)):
        if not properties.left.get(name):
            properties.left.pop(name, None)
            continue
        globs = properties.take_globs(name, name_dots)
        if name == tables_property:
            tables = globs
        elif dots:
            narrowed = narrow(tables, [f"{schema}.*" for schema in globs])
            if any(is_glob(each) and each not in narrowed for each in tables if each != "*.*"):
                message = f"With {name}, it leaves the tables {', '.join(narrowed)}."
                notes.note((tables_property,), message, "Check the spec's `tables`.")
            tables = narrowed
        if not tables:
            message = "It leaves no table that a glob can name."
            notes.leak((name,), message, "List the tables in `source.tables`.")
            return []
    return _within_capture_target(properties, tables)


def _within_capture_target(properties: Remaining, tables: list[str]) -> list[str]:
    """MongoDB's connector may watch one database or collection, whatever its lists say."""
    scope = (properties.take("capture.scope") or "").lower()
    target = properties.take("capture.target")
    if not target or scope not in ("database", "collection"):
        return tables
    if not (narrowed := narrow(tables, [f"{target}.*" if scope == "database" else target])):
        message = "It leaves no collection that a glob can name."
        properties.notes.leak(("capture.target",), message, "List them in `source.tables`.")
    return narrowed


def _excluded_tables(properties: Remaining) -> Iterator[str]:
    lists = {
        name: parse_list_option(properties.take(name) or "")
        for name in ("table.exclude.list", "schema.exclude.list")
    }
    if isinstance(included := properties.left.get("table.include.list"), str):
        guards = {tuple(_BUT_NOT.findall(each)) for each in parse_list_option(included)}
        if len(guards) == 1 and all(each.startswith("(?!") for each in parse_list_option(included)):
            lists["table.include.list"] = list(*guards)
            properties.left["table.include.list"] = _BUT_NOT.sub("", included)
    for name, regexes in lists.items():
        is_of_schemas = name.startswith("schema.")
        for regex in regexes:
            globs = to_every_glob(regex, 0 if is_of_schemas else 1)
            if globs is None:
                fix = "List the tables in `source.exclude_tables`."
                properties.notes.leak((name,), f"No glob says what {regex} says.", fix)
            yield from (f"{glob}.*" if is_of_schemas else glob for glob in globs or ())


def _slot(properties: Remaining, pipeline: str, snapshot: str | None) -> Data:
    """Debezium's default names are spelt out, since the spec's own would be a new slot."""
    notes, left = properties.notes, properties.left
    slot = properties.take_or_refer("slot.name") or _DEFAULT_SLOT
    publication = properties.take_or_refer("publication.name") or _DEFAULT_PUBLICATION
    plugin = left.get("plugin.name", "pgoutput")
    if isinstance(plugin, str) and plugin.strip().lower() != "pgoutput":
        message = f"Rowtailor cannot read a slot of {plugin}, so the spec makes a new one."
        fix = "Start Rowtailor before you stop Debezium, and then drop Debezium's slot."
        (notes.gap if snapshot == "never" else notes.note)(("plugin.name",), message, fix)
        return {}
    if slot == to_variable_name("rowtailor", pipeline).lower():
        return {"publication": None if publication == slot else publication}
    named = "Debezium's slot" if isinstance(slot, Secret) else f"the slot {slot}"
    message = f"The spec goes on from {named}, which one reader at a time can use."
    if snapshot != "never":
        message += " With `snapshot: never` it does not send the tables' rows again first."
    fix = "Stop Debezium first, or take `slot` and `publication` out to get new ones."
    notes.note(("slot.name",), message, fix)
    return {"slot": slot, "publication": publication}


def _has_messages(properties: Remaining) -> bool:
    excluded = properties.left.get("message.prefix.exclude.list")
    if excluded in (".*", OWN_MESSAGE_PREFIX):
        del properties.left["message.prefix.exclude.list"]
        return excluded == OWN_MESSAGE_PREFIX
    return not any(name.startswith("message.prefix.") for name in properties.left)
