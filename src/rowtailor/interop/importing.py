"""A configuration of Debezium Server or Kafka Connect as a spec."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from io import StringIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from rowtailor.compiler.equivalent import NULLS_OPTION, Properties, parse_list_option
from rowtailor.connectors.debezium.advanced import reserved_fix
from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.connectors.postgres.mapping import EXACT_VALUE_PROPERTIES
from rowtailor.diagnostics import RowtailorError, SpecError, to_path_text
from rowtailor.events.event import OPERATIONS
from rowtailor.interop import config
from rowtailor.interop.config import Converted, Notes, to_variable_name
from rowtailor.interop.converters import import_sink, keeps_nulls
from rowtailor.interop.formats import read_config, without_salt
from rowtailor.interop.import_chain import Chain, import_chain, without_tombstones
from rowtailor.interop.import_columns import (
    INCLUDE_PROPERTY,
    modernise_lists,
    narrow_to_included,
    to_hiding_globs,
)
from rowtailor.interop.import_source import import_source, take_kind
from rowtailor.interop.remaining import BY_HAND, Remaining
from rowtailor.options import Secret
from rowtailor.spec.document import MAX_SPEC_BYTES
from rowtailor.spec.load import parse_spec
from rowtailor.steps.imitation import Habit
from rowtailor.steps.keys import KEY_COLUMNS_PROPERTY
from rowtailor.steps.values import PROPERTIES

Data = dict[str, Any]

# In JSON, bytes are base64 text too. MySQL has its own name for the default times.
_SYNONYMS = {"binary": {"base64": "base64"}, "timestamps": {"adaptive_time_microseconds": "epoch"}}
# These say where events go and how the process is run, and not what the events are.
_DEPLOYMENT_PROPERTIES = (
    *("server.*", "name", "tasks.max", "offset.*", "schema.history.*", "database.history.*"),
    *("errors.*", "topic.creation.*", "producer.*", "config.providers*", "notification.*"),
    *("plugin.name", "publication.autocreate.mode", "slot.drop.on.stop", "*flush*", "signal.*"),
    *("database.server.id", "include.schema.changes"),
    *("header.converter*", "event.*.failure.handling.mode", "transforms.*", "predicates.*"),
    *("database.history", "internal.*.converter*", "consumer.*"),
    *("replica.identity.autoset.values", "exactly.once.support", "transaction.boundary"),
    "gtid.new.channel.position",
)
# These tune Debezium's engine, so it is not worth a JDK to keep them.
_POSTGRES_TUNING = (
    *("heartbeat.*", "topic.heartbeat.prefix", "max.batch.size", "max.queue.size*", "*.fetch.*"),
    *("poll.interval.ms", "status.update.interval.ms", "*.delay.ms", "*.timeout.ms", "read.only"),
    *("snapshot.locking.mode", "snapshot.max.threads", "snapshot.isolation.mode", "retriable.*"),
    *("slot.max.retries", "incremental.snapshot.*", "schema.refresh.mode", "custom.metric.tags"),
    # The second is MySQL's name, which PostgreSQL's connector ignores.
    *("database.tcpKeepAlive", "database.ssl.mode"),
)
_IMPLIED = {
    **config.RUN_PROPERTIES,
    **config.POSTGRES_RUN_PROPERTIES,
    **EXACT_VALUE_PROPERTIES,
    # "true" is reported, because consumers would lose the transaction topic.
    "provide.transaction.metadata": "false",
    "hstore.handling.mode": "json",
    "skip.messages.without.change": "false",
    "sanitize.field.names": "false",
    "schema.name.adjustment.mode": "none",
    "field.name.adjustment.mode": "none",
}
_NO_KEY = "A spec has nothing for this property."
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
        parse_spec(written.getvalue(), read=lambda _, path: config.STAND_INS.get(str(path[-1])))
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


class _Importer(Remaining):
    def __init__(self, properties: Properties, notes: Notes) -> None:
        modernise_lists(properties)
        super().__init__(properties, notes)
        self._kind = take_kind(self)
        names = [self.take(name) for name in ("topic.prefix", "database.server.name")]
        self._name = names[0] or names[1] or ""
        self._is_exported = False

    def to_spec(self) -> Data:
        steps, chain = self._steps()
        habits = list(self._habits())
        source = import_source(self, self._kind, self._name)
        spec: Data = {
            "version": 1,
            "name": self._name or None,
            "source": source,
            "columns": self._columns(chain.redacted, source),
            "values": dict(self._values()),
            "like_debezium": habits,
            "keys": dict(self._keys()),
            "transforms": [*self._keep(), *steps],
            "sink": import_sink(self),
        }
        if self._kind is None and "include.unknown.datatypes" not in self.left:
            message = "Debezium leaves out a column whose type it does not know, and Rowtailor not."
            fix = "If a table has one, such as a composite, put it in `columns.exclude`."
            self.notes.note(("include.unknown.datatypes",), message, fix)
        source["advanced"] = dict(self._advanced())
        if source["advanced"] and self._kind is None:
            message = f"Only Debezium's engine has {', '.join(source['advanced'])}. It needs a JDK."
            self.notes.note((), message, "Take `source.advanced` out if you can do without.")
        if spec["columns"]["mask"] and chain.has_java_on_rows:
            message = "Rowtailor masks after its Java steps, so it refuses to run both on a table."
            self.notes.gap(("columns", "mask"), message, "Exclude the masked columns instead.")
        return spec

    def _steps(self) -> tuple[list[Data], Chain]:
        markers = config.without_transaction_records(self._name)
        named = list(config.take_chain(self.left, self.notes))
        self._is_exported = any(smt == markers for _, smt in named)
        if self._is_exported:
            self.take("provide.transaction.metadata")
        named = [(name, smt) for name, smt in named if smt != markers]
        chain = import_chain(named, self._name, self.notes)
        if self.take_flag("tombstones.on.delete", default=True):
            return chain.steps, chain
        return without_tombstones(chain.steps, self.notes), chain

    def _habits(self) -> Iterator[Habit]:
        if self._kind is MongoDbOptions:
            return
        has_ids = str(self.left.get("provide.transaction.metadata", "false")).lower() != "false"
        is_true_to_nulls = keeps_nulls(self)
        if not (has_ids or self._is_exported):
            yield "null_transaction"
        # No property turns the fillers off, but only an export has both of these.
        if self._kind is None and not (self._is_exported and is_true_to_nulls):
            yield "filled_deletes"
        if not is_true_to_nulls:
            message = "As Debezium's converter did, the spec sends a column's default for its NULL."
            fix = (
                "Take `null_as_default` out of `like_debezium` once the consumers can take a null."
            )
            self.notes.note((f"value.converter.{NULLS_OPTION}",), message, fix)
            yield "null_as_default"

    def _columns(self, redacted: list[str], source: Data) -> Data:
        """A mask with no equivalent becomes the nearest one, so that no value is exposed."""
        include = []
        if self.left.get(INCLUDE_PROPERTY):
            include = self.take_globs(INCLUDE_PROPERTY, 2)
            source["tables"] = narrow_to_included(source["tables"], include, self.notes)
        self.left.pop(INCLUDE_PROPERTY, None)

        def take_hidden(name: str) -> list[str]:
            regexes = parse_list_option(self.take(name) or "")
            return list(to_hiding_globs(name, regexes, source["tables"], self.notes))

        mask, salts = dict.fromkeys(redacted, "redact"), set()
        for name in [n for n in self.left if n.startswith(("column.mask.", "column.truncate."))]:
            method = "hash" if name.startswith("column.mask.hash.") else "redact"
            mask |= dict.fromkeys(take_hidden(name), method)
            salts |= {name.partition(".with.salt.")[2]} if method == "hash" else set()
            if name.startswith("column.truncate."):
                message = "A spec cannot cut a value short, so these columns are redacted."
                fix = "If it only saves space, move the property to `source.advanced` instead."
                self.notes.gap((name,), message, fix)
            elif name != config.BLANK_PROPERTY and not name.startswith(config.HASH_PREFIX):
                message = f"Rowtailor has only `{method}`, which gives other values."
                self.notes.gap((without_salt(name),), message, "Tell the consumers.")
        exclude = take_hidden("column.exclude.list")
        exclude += parse_list_option(self.take("field.exclude.list") or "")
        salt = self._salt(salts) if salts else None
        return {"include": include, "exclude": exclude, "mask": mask, "salt": salt}

    def _salt(self, salts: set[str]) -> Secret:
        path = ("column.mask.hash",)
        if len(salts) > 1:
            self.notes.gap(path, "A spec has one salt, and these differ.", "Choose one.")
        elif (salt := min(salts)).startswith("${") and salt[2:-1].isidentifier():
            return Secret(env=salt[2:-1])
        variable = to_variable_name(self._name, "salt")
        self.notes.note(path, "The salt is not copied.", f"Put it in the variable {variable}.")
        return Secret(env=variable)

    def _values(self) -> Iterator[tuple[str, str | None]]:
        for option, (name, modes) in PROPERTIES.items():
            if option == "intervals":
                if self._kind:
                    continue
                self.left.setdefault(name, modes["micros"])
            choices = {mode: ours for ours, mode in modes.items()}
            yield option, self.take_choice(name, choices | _SYNONYMS.get(option, {}))

    def _keys(self) -> Iterator[tuple[str, list[str]]]:
        for entry in filter(None, (self.take(KEY_COLUMNS_PROPERTY) or "").split(";")):
            tables, _, columns = entry.partition(":")
            # An export adds a lookahead that skips earlier entries' tables. A spec needs none.
            tables = tables.strip().rpartition("\\.)")[2]
            regexes = parse_list_option(columns)
            names = [n for each in regexes for n in self.to_globs(KEY_COLUMNS_PROPERTY, each, 0)]
            yield from ((t, names) for t in self.to_globs(KEY_COLUMNS_PROPERTY, tables, 1))

    def _keep(self) -> Iterator[Data]:
        skipped = set(parse_list_option(self.take("skipped.operations") or "t")) - {"r"}
        kept = [name for name, code in OPERATIONS.items() if code not in skipped]
        if len(kept) < len(OPERATIONS):
            yield {"type": "Keep", "operations": kept}

    def _advanced(self) -> Iterator[tuple[str, str]]:
        unused, kind = [], self._kind
        not_used = (*_DEPLOYMENT_PROPERTIES, *(() if kind else _POSTGRES_TUNING))
        for name, value in self.left.items():
            if value in (_IMPLIED.get(name), kind and kind.fixed_properties.get(name)):
                continue
            if value == "" and config.may_hide(name):
                continue
            if any(fnmatchcase(name, pattern) for pattern in not_used):
                unused.append(name.removeprefix("server."))
            elif (
                reserved_fix(name) or isinstance(value, Secret) or (kind and kind.is_reserved(name))
            ):
                self.notes.left_out(without_salt(name), _NO_KEY, BY_HAND)
            elif name.endswith(("clude.list", "whitelist", "blacklist")) and config.may_hide(name):
                # PostgreSQL's connector reads one database, and ignores a list of them.
                is_ignored = kind is None and name.startswith("database.")
                (self.notes.gap if is_ignored else self.notes.leak)((name,), _NO_KEY, BY_HAND)
            else:
                yield name, value
        if unused:
            message = f"These are of Debezium's deployment, and are not used: {', '.join(unused)}."
            self.notes.note((), message, "Choose the spec's `sink`.")
