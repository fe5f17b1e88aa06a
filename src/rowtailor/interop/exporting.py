"""A spec as a configuration of Debezium Server or Kafka Connect."""

from typing import Any, Literal

from rowtailor.capture.limits import LIMITS
from rowtailor.compiler.equivalent import (
    Properties,
)
from rowtailor.compiler.step import Stage, Step
from rowtailor.connectors.debezium.options import (
    SNAPSHOT_MODES,
    DatabaseOptions,
    to_named_properties,
)
from rowtailor.connectors.debezium.tls_properties import to_libpq_properties
from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.connectors.postgres.mapping import EXACT_VALUE_PROPERTIES
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.state import new_state
from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath
from rowtailor.events.event import OPERATIONS
from rowtailor.events.patterns import to_table_regex
from rowtailor.formats.reader import OWN_MESSAGE_PREFIX
from rowtailor.interop import config
from rowtailor.interop.config import Converted, Notes
from rowtailor.interop.converters import converter_properties
from rowtailor.interop.export_chain import to_transforms
from rowtailor.interop.export_columns import (
    EVERY_TABLE,
    column_properties,
    field_properties,
)
from rowtailor.interop.formats import as_reference, write_connect, write_server
from rowtailor.plan.preflight import check_limits
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of
from rowtailor.spec.variables import Variable
from rowtailor.steps.keep import Keep
from rowtailor.steps.keys import key_columns_property
from rowtailor.steps.shape import Shape

Target = Literal["server", "connect"]
Database = PostgresOptions | DatabaseOptions

BLOCKING_PREFIX = "DELETE-THIS-ONCE-ALL-IS-HIDDEN."
_CONNECTION = ("host", "port", "database", "user")
# Without them a slot holds WAL while its own tables are idle. A message needs no table to write to.
_HEARTBEATS = {
    "heartbeat.interval.ms": "10000",
    "heartbeat.action.query": f"SELECT pg_logical_emit_message(true, '{OWN_MESSAGE_PREFIX}', '')",
}


def read_unless_exported(variable: Variable, path: SpecPath) -> Any:
    """The connection's variables stay variables, so they need not be set."""
    is_exported = len(path) == 2 and path[0] == "source" and path[1] in _CONNECTION
    return config.STAND_INS[str(path[1])] if is_exported else variable.read(path)


def export_spec(spec: Spec, target: Target = "server") -> Converted:
    """Needs no database, and reads no secret."""
    source, notes = _database_of(spec), Notes()
    is_mongodb = isinstance(source, MongoDbOptions)
    hiding_properties = field_properties if is_mongodb else column_properties
    properties: Properties = {
        "topic.prefix": spec.name,
        **(
            _postgres(spec, source, notes)
            if isinstance(source, PostgresOptions)
            else _other_database(source, notes)
        ),
        **_operations(spec, source, notes),
        **_tombstones(spec, source, notes),
        **hiding_properties(spec, source.tables, notes),
        **_values(spec, notes),
        **key_columns_property(spec.keys),
        **config.RUN_PROPERTIES,
        **source.advanced,
        **config.chain_to_properties(list(to_transforms(spec, notes))),
        **converter_properties(
            spec.sink, notes, fills_nulls="null_as_default" in spec.like_debezium
        ),
        **_variables(spec, source),
    }
    if notes.leaks:
        # No class has this name, so Debezium refuses the file until the user fixes the leaks.
        properties["connector.class"] = f"{BLOCKING_PREFIX}{properties['connector.class']}"
        fix = f"Hide the same by hand, and then delete {BLOCKING_PREFIX} from connector.class."
        notes.note((), "The configuration cannot run as it is.", fix)
    properties = {name: as_reference(name, value) for name, value in properties.items()}
    text = (write_server if target == "server" else write_connect)(properties, notes)
    return Converted(text, [spec.locate(each) for each in notes.diagnostics], bool(notes.leaks))


def _database_of(spec: Spec) -> Database:
    source, _ = pipeline_of(spec)
    if not isinstance(source, Database):
        message = "A spec with this kind of source cannot be exported."
        fix = f"These can: {', '.join(LIMITS)}."
        raise SpecError(
            [spec.locate(Diagnostic(Code.UNSUPPORTED, ("source", "type"), message, fix))]
        )
    if errors := [spec.locate(each) for each in check_limits(spec) if each.is_error]:
        raise SpecError(errors)
    return source


def _variables(spec: Spec, source: Database) -> Properties:
    is_postgres = isinstance(source, PostgresOptions)
    names = config.POSTGRES_PROPERTIES if is_postgres else getattr(source, "property_names", {})
    found = {option: spec.source_map.variables.get(("source", option)) for option in _CONNECTION}
    return {names[name]: each.place for name, each in found.items() if each and name in names}


def _other_database(source: DatabaseOptions, notes: Notes) -> Properties:
    properties: Properties = {"connector.class": source.connector_class, **source.to_properties()}
    if source.has_history:
        fix = "Set schema.history.internal and its options."
        notes.note(("source",), "The connector needs a place for its schema history.", fix)
    if isinstance(source, MySqlOptions) and "database.server.id" not in source.advanced:
        fix = "Set database.server.id to a number that no replica has."
        notes.note(("source",), "The connector needs a server id.", fix)
    if isinstance(source, MongoDbOptions):
        message = "Debezium sends each document and key as JSON text, and not as an object."
        notes.note(("source",), message, "See docs/mongodb.md.")
        if not (source.replica_set or source.srv):
            fix = "Give `replica_set`, unless the host is a mongos."
            notes.note(("source",), "The connector needs the replica set's name.", fix)
    if source.tls and (source.tls.ca_file or source.tls.cert) and source.key_stores.trust:
        stores = " and ".join(filter(None, source.key_stores[:2]))
        fix = f"Import them with keytool, and set {stores}."
        notes.gap(("source", "tls"), "The connector takes key stores, and not PEM files.", fix)
    return properties


def _postgres(spec: Spec, source: PostgresOptions, notes: Notes) -> Properties:
    names = new_state(source, pipeline_of(spec)[1])
    but_not = "".join(f"(?!{to_table_regex(each)}$)" for each in source.exclude_tables)
    if source.tls.key:
        fix = "Convert it: openssl pkcs8 -topk8 -nocrypt -outform DER"
        notes.note(("source", "tls", "key"), "Debezium reads a key only as PKCS #8.", fix)
    (host, port), *others = source.addresses
    if others:
        fix = "Point it at an address that always leads to the primary."
        notes.note(("source", "host"), "Debezium takes one host, so it gets the first.", fix)
        source = source.at(host, port)
    if source.snapshot == "initial":
        fix = "To have it go on from the slot, export with `snapshot: never`."
        notes.note(("source", "snapshot"), "A new connector sends the tables' rows first.", fix)
    return {
        "connector.class": config.POSTGRES_CONNECTOR,
        **to_named_properties(source, config.POSTGRES_PROPERTIES),
        **to_libpq_properties(source.tls),
        # Debezium takes only one of its two lists.
        "table.include.list": ",".join(but_not + to_table_regex(each) for each in source.tables),
        "slot.name": names.slot,
        "publication.name": names.publication,
        # A publication of all tables makes UPDATE fail on any table without a key.
        "publication.autocreate.mode": "disabled" if source.publication else "filtered",
        "message.prefix.exclude.list": OWN_MESSAGE_PREFIX if source.messages else ".*",
        # An offset from before Rowtailor took the slot over is behind the slot.
        "offset.mismatch.strategy": "trust_slot",
        **_HEARTBEATS,
        **config.POSTGRES_RUN_PROPERTIES,
        "provide.transaction.metadata": str("null_transaction" not in spec.like_debezium).lower(),
        **EXACT_VALUE_PROPERTIES,
    }


def _is_for_all(step: Step, source: Database) -> bool:
    tables = getattr(step, "tables", [])
    return tables in EVERY_TABLE or set(tables) >= set(source.tables)


def _operations(spec: Spec, source: Database, notes: Notes) -> Properties:
    kept = set(OPERATIONS)
    for path, step in spec.steps():
        if isinstance(step, Keep) and step.operations is not None:
            if _is_for_all(step, source):
                kept &= set(step.operations)
            elif set(step.operations) != set(OPERATIONS):
                message = "Debezium skips an operation for all tables or for none."
                notes.leak((*path, "operations"), message, "Give these tables their own pipeline.")
        elif step.stage is Stage.OUTBOX and _is_for_all(step, source):
            kept -= {"truncate"}
        elif step.stage is Stage.OUTBOX:
            message = "Debezium's router fails on a truncate of the outbox."
            notes.note(path, message, "Empty it with DELETE, or drop truncates with a Keep step.")
    if "snapshot" not in kept and source.snapshot == "only":
        notes.gap(("source", "snapshot"), "No event is kept.", "Keep snapshots.")
    skipped = [code for name, code in OPERATIONS.items() if name not in {*kept, "snapshot"}]
    modes = SNAPSHOT_MODES if isinstance(source, PostgresOptions) else source.snapshot_modes
    mode = modes.get(source.snapshot if "snapshot" in kept else "never")
    snapshots = {"snapshot.mode": mode} if mode else {}
    return {**snapshots, "skipped.operations": ",".join(skipped) or "none"}


def _tombstones(spec: Spec, source: Database, notes: Notes) -> Properties:
    for path, step in spec.steps():
        if isinstance(step, Shape) and not step.tombstones:
            if _is_for_all(step, source):
                return {"tombstones.on.delete": "false"}
            message = "Debezium sends tombstones for all tables or for none."
            notes.gap((*path, "tombstones"), message, "Have consumers skip null values.")
    return {}


def _values(spec: Spec, notes: Notes) -> dict[str, str]:
    if spec.values.decimals == "number":
        message = "Debezium rounds a decimal to a double, which holds about 15 digits."
        notes.note(("values", "decimals"), message, "Use `text` to keep every digit.")
    return spec.values.to_properties()
