"""A configuration of Debezium Server or Kafka Connect as a spec."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from io import StringIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from rowtailor.capture.limits import LIMITS
from rowtailor.compiler.equivalent import NULLS_OPTION, UNWRAP, Properties, parse_list_option
from rowtailor.connectors.debezium.advanced import reserved_fix
from rowtailor.connectors.debezium.options import SNAPSHOT_MODES, DatabaseOptions
from rowtailor.connectors.debezium.tls_properties import take_libpq_tls
from rowtailor.connectors.postgres.mapping import EXACT_VALUE_PROPERTIES
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.registry import SOURCES
from rowtailor.diagnostics import RowtailorError, SpecError, to_path_text
from rowtailor.events.event import OPERATIONS
from rowtailor.events.patterns import to_globs
from rowtailor.events.table import is_glob
from rowtailor.formats.reader import OWN_MESSAGE_PREFIX
from rowtailor.interop import config
from rowtailor.interop.config import Converted, Notes, to_variable_name
from rowtailor.interop.formats import read_config, without_salt
from rowtailor.interop.import_chain import import_chain
from rowtailor.interop.import_columns import (
    INCLUDE_PROPERTY,
    modernise_lists,
    narrow,
    narrow_to_included,
    to_hiding_globs,
)
from rowtailor.options import Secret, models_in, type_names
from rowtailor.spec.document import MAX_SPEC_BYTES
from rowtailor.spec.load import parse_spec
from rowtailor.steps.keys import KEY_COLUMNS_PROPERTY
from rowtailor.steps.values import PROPERTIES

Data = dict[str, Any]

_KINDS = {kind.connector_class: kind for kind in SOURCES if issubclass(kind, DatabaseOptions)}
_SNAPSHOTS = {mode: ours for ours, mode in SNAPSHOT_MODES.items()} | {
    "never": "never",
    "schema_only": "never",
}
# In JSON, bytes are base64 text too. MySQL has its own name for the default times.
_SYNONYMS = {"binary": {"base64": "base64"}, "timestamps": {"adaptive_time_microseconds": "epoch"}}
# These say where events go and how the process is run, and not what the events are.
_DEPLOYMENT_PROPERTIES = (
    *("server.*", "name", "tasks.max", "offset.*", "schema.history.*", "database.history.*"),
    *("errors.*", "topic.creation.*", "producer.*", "config.providers*", "notification.*"),
    *("plugin.name", "publication.autocreate.mode", "slot.drop.on.stop", "*flush*", "signal.*"),
    *("database.server.id", "include.schema.changes"),
    *("header.converter*", "event.*.failure.handling.mode", "transforms.*", "predicates.*"),
)
_IMPLIED = {
    **config.RUN_PROPERTIES,
    **config.POSTGRES_RUN_PROPERTIES,
    **EXACT_VALUE_PROPERTIES,
    # "true" is reported, because consumers would lose the transaction topic.
    "provide.transaction.metadata": "false",
}
_DEFAULT_PUBLICATION = "dbz_publication"
_NO_KEY = "A spec has nothing for this property."
_BY_HAND = "Add it to the spec by hand, or do without."
_BLOCKING_KEY = "delete_this_once_these_are_hidden"


def import_file(path: Path) -> Converted:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_SPEC_BYTES + 1)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8")
        raise RowtailorError(f"Cannot read {path}: {cause}.", "Check the file.") from error
    if len(text) > MAX_SPEC_BYTES:
        raise RowtailorError(f"{path} is larger than any configuration.", "Check the file.")
    return import_config(text)


def import_config(text: str) -> Converted:
    """Reads Debezium Server's properties, or a connector's JSON or properties."""
    notes = Notes()
    data = _Importer(read_config(text, notes), notes).to_spec()
    yaml, written = YAML(typ="safe", pure=True), StringIO()
    yaml.default_flow_style, yaml.sort_base_mapping_type_on_output = False, False  # type: ignore[assignment]
    yaml.dump(_plain(data), written)
    try:
        parse_spec(written.getvalue())
    except SpecError as error:
        for each in error.diagnostics:
            notes.gap(each.path, f"The spec is not valid yet. {each.message}", each.fix)
    if notes.leaks:
        # No spec has this key, so every command refuses the file until the user fixes the leaks.
        yaml.dump({_BLOCKING_KEY: list(dict.fromkeys(map(to_path_text, notes.leaks)))}, written)
        fix = f"Hide the same in the spec, and then delete its key `{_BLOCKING_KEY}`."
        notes.note((), "The spec cannot run as it is.", fix)
    text = notes.as_comments() + written.getvalue()
    return Converted(text, notes.diagnostics, is_blocked=bool(notes.leaks))


def _plain(data: Any) -> Any:
    """The data without empty values, and with each secret written as its reference."""
    match data:
        case Secret():
            return data.model_dump(mode="json", exclude_none=True)
        case dict():
            parts = {key: _plain(part) for key, part in data.items()}
            return {key: part for key, part in parts.items() if part not in (None, [], {})}
        case list():
            return list(map(_plain, data))
    return data


class _Importer:
    """Removes each property as it converts it, and reports those that are left at the end."""

    def __init__(self, properties: Properties, notes: Notes) -> None:
        modernise_lists(properties)
        self._left, self._notes = properties, notes
        self._kind: type[DatabaseOptions] | None = None
        self._name = self._take("topic.prefix") or self._take("database.server.name") or ""

    def to_spec(self) -> Data:
        markers = config.without_transaction_records(self._name)
        named = list(config.take_chain(self._left, self._notes))
        if any(smt == markers for _, smt in named):
            self._take("provide.transaction.metadata")
        named = [(name, smt) for name, smt in named if smt != markers]
        chain = import_chain(named, self._name, self._notes)
        self._take_tombstones(is_unwrapped=any(smt.class_name == UNWRAP for _, smt in named))
        source = self._source()
        spec: Data = {
            "version": 1,
            "name": self._name or None,
            "source": source,
            "columns": self._columns(chain.redacted, source),
            "values": dict(self._values()),
            "keys": dict(self._keys()),
            "transforms": [*self._keep(), *chain.steps],
            "sink": {"type": "stdout", "schemas": self._has_schemas()},
        }
        spec["source"]["advanced"] = dict(self._advanced())
        if spec["columns"]["mask"] and chain.has_java_on_rows:
            message = "Rowtailor masks after its Java steps, so it refuses to run both on a table."
            self._notes.gap(("columns", "mask"), message, "Exclude the masked columns instead.")
        return spec

    def _take(self, name: str) -> str | None:
        value = self._left.pop(name, None)
        if isinstance(value, Secret):
            message = "It is a variable, and in a spec only a secret can be one."
            self._notes.left_out(without_salt(name), message, "Write the value into the spec.")
            return None
        return value and value.strip()

    def _take_choice(self, name: str, choices: dict[str, str]) -> str | None:
        text = self._take(name)
        if text and text.lower() not in choices:
            fix = f"Do with the default. These are imported: {', '.join(choices)}."
            self._notes.gap((name,), f'Rowtailor has nothing for "{text}".', fix)
        return choices.get((text or "").lower())

    def _take_globs(self, name: str, dots: int) -> list[str]:
        regexes = parse_list_option(self._take(name) or "")
        return [glob for regex in regexes for glob in self._to_globs(name, regex, dots)]

    def _to_globs(self, name: str, regex: str, dots: int) -> list[str]:
        globs = to_globs(regex, dots)
        if globs is None:
            message = f"No glob says what {regex} says."
            self._notes.gap((without_salt(name),), message, "List the names that it matches.")
        return globs or []

    def _source(self) -> Data:
        class_name = self._take("connector.class") or ""
        if class_name == config.POSTGRES_CONNECTOR:
            common = self._common(config.POSTGRES_PROPERTIES)
            return {"type": "postgres", **common, **self._postgres()}
        if (kind := _KINDS.get(class_name)) is None:
            fix = f"These can: {', '.join(LIMITS)}."
            raise RowtailorError(f'A pipeline of "{class_name}" cannot be imported.', fix)
        self._kind = kind
        (type_,) = type_names(kind)
        # Spanner's connector goes by a table's bare name.
        common = self._common(kind.property_names, int(type_ != "spanner"))
        return {"type": type_, **common, **kind.take_options(self._left)}

    def _common(self, names: Mapping[str, str], dots: int = 1) -> Data:
        fields = (self._kind or PostgresOptions).model_fields
        secrets = [option for option in names if Secret in models_in(fields[option].annotation)]
        options: Data = {
            option: self._left.pop(name, None) or None if option in secrets else self._take(name)
            for option, name in names.items()
        }
        if str(options.get("port")).isdecimal():
            options["port"] = int(options["port"])
        return options | {
            "tables": self._tables(dots),
            "snapshot": self._take_choice("snapshot.mode", _SNAPSHOTS),
        }

    def _tables(self, dots: int) -> list[str]:
        kind = self._kind or DatabaseOptions
        tables_property = kind.tables_property
        tables = ["*.*"]
        for name, name_dots in ((tables_property, dots), (kind.schemas_property, 0)):
            if not self._left.get(name):
                self._left.pop(name, None)
                continue
            globs = self._take_globs(name, name_dots)
            if name == tables_property:
                tables = globs
            elif dots:
                narrowed = narrow(tables, [f"{schema}.*" for schema in globs])
                if any(is_glob(each) and each not in narrowed for each in tables if each != "*.*"):
                    message = f"With {name}, it leaves the tables {', '.join(narrowed)}."
                    self._notes.note((tables_property,), message, "Check the spec's `tables`.")
                tables = narrowed
            if not tables:
                message = "It leaves no table that a glob can name."
                self._notes.leak((name,), message, "List the tables in `source.tables`.")
                return []
        return self._within_capture_target(tables)

    def _within_capture_target(self, tables: list[str]) -> list[str]:
        """MongoDB's connector may watch one database or collection, whatever its lists say."""
        scope, target = (self._take("capture.scope") or "").lower(), self._take("capture.target")
        if not target or scope not in ("database", "collection"):
            return tables
        if not (narrowed := narrow(tables, [f"{target}.*" if scope == "database" else target])):
            message = "It leaves no collection that a glob can name."
            self._notes.leak(("capture.target",), message, "List them in `source.tables`.")
        return narrowed

    def _postgres(self) -> Data:
        tls = take_libpq_tls(self._left)
        slot, publication = self._take("slot.name"), self._take("publication.name")
        if self._left.get("publication.autocreate.mode") == "disabled":
            # The user made it, so it may leave out tables, columns or rows.
            publication = publication or _DEFAULT_PUBLICATION
        is_ours = slot == to_variable_name("rowtailor", self._name).lower()
        if slot and not is_ours:
            message = f"The spec goes on from the slot {slot}, which one reader at a time can use."
            fix = "Stop Debezium first, or take `slot` out to get a new one."
            self._notes.note(("slot.name",), message, fix)
        messages = self._left.get("message.prefix.exclude.list")
        if messages in (".*", OWN_MESSAGE_PREFIX):
            del self._left["message.prefix.exclude.list"]
        return {
            "tls": tls,
            "slot": None if is_ours else slot,
            "publication": None if is_ours and publication == slot else publication,
            "messages": messages == OWN_MESSAGE_PREFIX or None,
        }

    def _columns(self, redacted: list[str], source: Data) -> Data:
        """A mask with no equivalent becomes the nearest one, so that no value is exposed."""
        include = []
        if self._left.get(INCLUDE_PROPERTY):
            include = self._take_globs(INCLUDE_PROPERTY, 2)
            source["tables"] = narrow_to_included(source["tables"], include, self._notes)
        self._left.pop(INCLUDE_PROPERTY, None)

        def take_hidden(name: str) -> list[str]:
            regexes = parse_list_option(self._take(name) or "")
            return list(to_hiding_globs(name, regexes, source["tables"], self._notes))

        mask, salts = dict.fromkeys(redacted, "redact"), set()
        for name in [n for n in self._left if n.startswith(("column.mask.", "column.truncate."))]:
            method = "hash" if name.startswith("column.mask.hash.") else "redact"
            mask |= dict.fromkeys(take_hidden(name), method)
            salts |= {name.partition(".with.salt.")[2]} if method == "hash" else set()
            if name.startswith("column.truncate."):
                message = "A spec cannot cut a value short, so these columns are redacted."
                fix = "If it only saves space, move the property to `source.advanced` instead."
                self._notes.gap((name,), message, fix)
            elif name != config.BLANK_PROPERTY and not name.startswith(config.HASH_PREFIX):
                message = f"Rowtailor has only `{method}`, which gives other values."
                self._notes.gap((without_salt(name),), message, "Tell the consumers.")
        exclude = take_hidden("column.exclude.list")
        exclude += parse_list_option(self._take("field.exclude.list") or "")
        salt = self._salt(salts) if salts else None
        return {"include": include, "exclude": exclude, "mask": mask, "salt": salt}

    def _salt(self, salts: set[str]) -> Secret:
        path = ("column.mask.hash",)
        if len(salts) > 1:
            self._notes.gap(path, "A spec has one salt, and these differ.", "Choose one.")
        elif (salt := min(salts)).startswith("${") and salt[2:-1].isidentifier():
            return Secret(env=salt[2:-1])
        variable = to_variable_name(self._name, "salt")
        self._notes.note(path, "The salt is not copied.", f"Put it in the variable {variable}.")
        return Secret(env=variable)

    def _values(self) -> Iterator[tuple[str, str | None]]:
        for option, (name, modes) in PROPERTIES.items():
            choices = {mode: ours for ours, mode in modes.items()}
            yield option, self._take_choice(name, choices | _SYNONYMS.get(option, {}))

    def _keys(self) -> Iterator[tuple[str, list[str]]]:
        for entry in filter(None, (self._take(KEY_COLUMNS_PROPERTY) or "").split(";")):
            tables, _, columns = entry.partition(":")
            # An export adds a lookahead that skips earlier entries' tables. A spec needs none.
            tables = tables.strip().rpartition("\\.)")[2]
            regexes = parse_list_option(columns)
            names = [n for each in regexes for n in self._to_globs(KEY_COLUMNS_PROPERTY, each, 0)]
            yield from ((t, names) for t in self._to_globs(KEY_COLUMNS_PROPERTY, tables, 1))

    def _keep(self) -> Iterator[Data]:
        skipped = set(parse_list_option(self._take("skipped.operations") or "t")) - {"r"}
        kept = [name for name, code in OPERATIONS.items() if code not in skipped]
        if len(kept) < len(OPERATIONS):
            yield {"type": "Keep", "operations": kept}

    def _take_tombstones(self, *, is_unwrapped: bool) -> None:
        if (self._take("tombstones.on.delete") or "").lower() == "false" and not is_unwrapped:
            message = "In the envelope shape, a tombstone follows each delete."
            self._notes.gap(("tombstones.on.delete",), message, "Have consumers skip null values.")

    def _has_schemas(self) -> bool:
        wanted = {}
        for part in ("key.converter", "value.converter"):
            if (converter := self._take(part)) not in (None, config.JSON_CONVERTER):
                self._notes.gap((part,), f"Rowtailor writes JSON, not {converter}.", _BY_HAND)
            self._take(f"{part}.{NULLS_OPTION}")
            wanted[part] = (self._take(f"{part}.schemas.enable") or "true").lower() == "true"
        if len(set(wanted.values())) > 1:
            message = "Keys have schemas if and only if values do."
            self._notes.gap(("key.converter.schemas.enable",), message, "Tell the consumers.")
        return wanted["value.converter"]

    def _advanced(self) -> Iterator[tuple[str, str]]:
        unused, kind = [], self._kind
        for name, value in self._left.items():
            if value in (_IMPLIED.get(name), kind and kind.fixed_properties.get(name)):
                continue
            if value == "" and config.may_hide(name):
                continue
            if any(fnmatchcase(name, pattern) for pattern in _DEPLOYMENT_PROPERTIES):
                unused.append(name.removeprefix("server."))
            elif (
                reserved_fix(name) or isinstance(value, Secret) or (kind and kind.is_reserved(name))
            ):
                self._notes.left_out(without_salt(name), _NO_KEY, _BY_HAND)
            elif name.endswith(("clude.list", "whitelist", "blacklist")) and config.may_hide(name):
                # PostgreSQL's connector reads one database, and ignores a list of them.
                is_ignored = kind is None and name.startswith("database.")
                (self._notes.gap if is_ignored else self._notes.leak)((name,), _NO_KEY, _BY_HAND)
            else:
                yield name, value
        if unused:
            message = f"These are of Debezium's deployment, and are not used: {', '.join(unused)}."
            self._notes.note((), message, "Choose the spec's `sink`.")
