"""What export and import share: Debezium's properties, and notes on what did not convert."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import product

from rowtailor.compiler.equivalent import BY_TOPIC, CONNECT, Predicate, Properties, Smt
from rowtailor.diagnostics import Code, Diagnostic, SpecPath, to_path_text
from rowtailor.events.patterns import to_regex
from rowtailor.events.table import is_glob
from rowtailor.options import Secret

CONVERTERS = {
    "json": "org.apache.kafka.connect.json.JsonConverter",
    "avro": "io.confluent.connect.avro.AvroConverter",
    "string": "org.apache.kafka.connect.storage.StringConverter",
}
HASH_PREFIX = "column.mask.hash.v2.SHA-256.with.salt."
BLANK_PROPERTY = "column.mask.with.0.chars"
MASK_FIELD = CONNECT + "MaskField$Value"
POSTGRES_CONNECTOR = "io.debezium.connector.postgresql.PostgresConnector"
POSTGRES_PROPERTIES = {
    "host": "database.hostname",
    "port": "database.port",
    "database": "database.dbname",
    "user": "database.user",
    "password": "database.password",
}
# Rowtailor runs Debezium with these, so an export needs them to give the same events.
RUN_PROPERTIES = {
    "event.converting.failure.handling.mode": "fail",
    "event.processing.failure.handling.mode": "fail",
    "extended.headers.enabled": "false",
}
POSTGRES_RUN_PROPERTIES = {
    "plugin.name": "pgoutput",
    "publish.via.partition.root": "true",
}
STAND_INS = {
    **dict.fromkeys(("database", "user", "slot", "publication"), "unknown"),
    "host": "localhost",
    "port": 1,
    "url": "https://localhost",
}
"""By option: what is validated in place of a variable that is converted without being read."""
# Leaving one of these properties out would make a connector deliver more data.
_HIDING = (
    *("column.mask.*", "column.truncate.*", "cursor.pipeline", "publication.name"),
    *("transforms", "transforms.*", "predicates", "predicates.*", "snapshot.select.statement.*"),
    *("snapshot.collection.filter.*", "snapshot.include.collection.list", "capture.target"),
    *(
        f"{what}.{how}"
        for what in ("column", "field", "table", "collection", "schema", "database")
        for how in ("include.list", "exclude.list", "whitelist", "blacklist")
    ),
)
# These options of transforms only say what is added or where it goes.
_NOT_HIDING = ("*.static.value", "*.value.literal", "*.replacement", "*.topic.format")
_TLS_PROPERTY = re.compile(r"(database|driver|mongodb)\.(ssl\.?mode|ssl\.enabled|encrypt)$")


def may_hide(name: str) -> bool:
    """Whether a property can hold back tables, rows or values."""
    is_hiding = any(fnmatchcase(name, pattern) for pattern in _HIDING)
    return is_hiding and not any(fnmatchcase(name, pattern) for pattern in _NOT_HIDING)


@dataclass(frozen=True, slots=True)
class Converted:
    text: str
    diagnostics: Sequence[Diagnostic]
    """An error names what was left out, and a warning what is left to do."""
    is_blocked: bool = False
    """Whether the result was made unrunnable, because it would deliver data the original hides."""

    @property
    def has_gaps(self) -> bool:
        return any(each.is_error for each in self.diagnostics)


@dataclass
class Notes:
    diagnostics: list[Diagnostic] = field(default_factory=list)
    leaks: list[SpecPath] = field(default_factory=list)

    def leak(self, path: SpecPath, message: str, fix: str) -> None:
        """Report a gap that would expose hidden data."""
        self.leaks.append(path)
        self.gap(path, f"{message} What it holds back would be delivered.", fix)

    def left_out(self, name: str, message: str, fix: str) -> None:
        """Report a property that is not converted, as a leak if that weakens security."""
        if _TLS_PROPERTY.match(name):
            self.leaks.append((name,))
            self.gap((name,), f"{message} Without it, the connection may not be encrypted.", fix)
        else:
            (self.leak if may_hide(name) else self.gap)((name,), message, fix)

    def gap(self, path: SpecPath, message: str, fix: str) -> None:
        self.diagnostics.append(Diagnostic(Code.NO_EQUIVALENT, path, message, fix))

    def note(self, path: SpecPath, message: str, fix: str) -> None:
        self.diagnostics.append(Diagnostic(Code.CONVERSION_NOTE, path, message, fix))

    def as_comments(self) -> str:
        """The gaps as comments for the top of the file, where they stay visible."""
        gaps = (each for each in self.diagnostics if each.is_error)
        lines = (f"LEFT OUT {to_path_text(each.path)}: {each.message}" for each in gaps)
        return "".join(f"# {' '.join(line.split())}\n" for line in lines)


def with_schema(table: str) -> str:
    return table if "." in table else f"*.{table}"


def may_overlap(tables: Iterable[str], others: Iterable[str]) -> bool:
    """Whether a table may match both lists of globs."""

    def may_agree(one: str, other: str) -> bool:
        if is_glob(one) and is_glob(other):
            starts = [re.split(r"[*?\[]", each)[0] for each in (one, other)]
            return max(starts, key=len).startswith(min(starts, key=len))
        return fnmatchcase(one, other) or fnmatchcase(other, one) or one == other

    pairs = product(map(with_schema, tables), map(with_schema, others))
    return any(all(map(may_agree, a.split(".", 1), b.split(".", 1))) for a, b in pairs)


def to_variable_name(*words: str) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", "_".join(words).upper())


def without_transaction_records(pipeline: str) -> Smt:
    """Drops the transaction topic, which is enabled only for the ids it adds to envelopes."""
    topic = Predicate(BY_TOPIC, {"pattern": to_regex(f"{pipeline}.transaction")})
    return Smt(CONNECT + "Filter", predicate=topic)


def on_all_tables(pipeline: str) -> Predicate:
    """Leaves out heartbeats and logical messages. It still holds after a router."""
    pattern = f"{to_regex('__debezium-heartbeat.*')}|{to_regex(f'{pipeline}.message')}"
    return Predicate(BY_TOPIC, {"pattern": pattern}, negate=True)


def chain_to_properties(transforms: Sequence[Smt]) -> Properties:
    names = [f"{smt.short_name.lower()}{number}" for number, smt in enumerate(transforms, 1)]
    guarded = [name for name, smt in zip(names, transforms, strict=True) if smt.predicate]
    lists = {"transforms": ",".join(names), "predicates": ",".join(guarded)}
    properties: Properties = {name: text for name, text in lists.items() if text}
    for name, smt in zip(names, transforms, strict=True):
        own: Properties = {"type": smt.class_name, **smt.truthful_options}
        if when := smt.predicate:
            own |= {"predicate": name} | ({"negate": "true"} if when.negate else {})
        properties |= _under(f"transforms.{name}", own)
        if when:
            properties |= _under(f"predicates.{name}", {"type": when.class_name, **when.options})
    return properties


def take_chain(properties: Properties, notes: Notes) -> Iterator[tuple[str, Smt]]:
    """Take the transforms out of the properties, each with its name."""
    predicates = _take_plugins(properties, "predicates", notes)
    for name, (class_name, options) in _take_plugins(properties, "transforms", notes).items():
        guard, negate = options.pop("predicate", None), options.pop("negate", None)
        if guard is None:
            yield name, Smt(class_name, options)
        elif isinstance(guard, str) and guard in predicates:
            is_negated = str(negate).strip().lower() == "true"
            yield name, Smt(class_name, options, Predicate(*predicates[guard], is_negated))
        else:
            message = "Its predicate is not among `predicates`, so the transform is left out."
            notes.leak(("transforms", name), message, "List the predicate, and import again.")


def _take_plugins(
    properties: Properties, kind: str, notes: Notes
) -> dict[str, tuple[str, Properties]]:
    listed = properties.pop(kind, "")
    if isinstance(listed, Secret):
        notes.leak((kind,), "The list is a variable.", "Write it out, and import again.")
        return {}
    plugins = {}
    for name in filter(None, map(str.strip, listed.split(","))):
        prefix = f"{kind}.{name}."
        keys = [key for key in properties if key.startswith(prefix)]
        options = {key.removeprefix(prefix): properties.pop(key) for key in keys}
        if isinstance(class_name := options.pop("type", None), str):
            plugins[name] = class_name.strip(), options
        else:
            notes.leak((kind, name), "It has no `type`.", "Give it one, and import again.")
    return plugins


def _under(prefix: str, options: Properties) -> Properties:
    return {f"{prefix}.{name}": text for name, text in options.items()}
