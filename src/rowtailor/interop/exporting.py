"""A spec as a configuration of Debezium Server or Kafka Connect."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from rowtailor.capture.limits import LIMITS
from rowtailor.compiler.context import Context
from rowtailor.compiler.equivalent import (
    BY_TOPIC,
    NULLS_OPTION,
    NoEquivalent,
    Predicate,
    Properties,
    Smt,
)
from rowtailor.compiler.step import Stage, Transform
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
from rowtailor.events.patterns import to_regex, to_table_regex
from rowtailor.formats.reader import OWN_MESSAGE_PREFIX
from rowtailor.interop import config
from rowtailor.interop.config import Converted, Notes
from rowtailor.interop.export_columns import (
    EVERY_TABLE,
    can_mask_field,
    column_properties,
    field_properties,
    masked,
)
from rowtailor.interop.formats import as_reference, write_connect, write_server
from rowtailor.plan.preflight import check_limits
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of
from rowtailor.steps.add_fields import AddFields
from rowtailor.steps.columns.rules import split_column_name
from rowtailor.steps.java import Java
from rowtailor.steps.keep import Keep
from rowtailor.steps.keys import key_columns_property
from rowtailor.steps.python import Python

Target = Literal["server", "connect"]
Database = PostgresOptions | DatabaseOptions

_KEEP_RUNNING = "Keep this pipeline on Rowtailor, or do without."
BLOCKING_PREFIX = "DELETE-THIS-ONCE-ALL-IS-HIDDEN."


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
        **hiding_properties(spec, source.tables, notes),
        **_values(spec, notes),
        **key_columns_property(spec.keys),
        **config.RUN_PROPERTIES,
        **source.advanced,
        **config.chain_to_properties(list(_transforms(spec, source, notes))),
    }
    for part in ("key", "value"):
        properties |= {
            f"{part}.converter": config.JSON_CONVERTER,
            f"{part}.converter.schemas.enable": str(spec.sink.schemas).lower(),
            f"{part}.converter.{NULLS_OPTION}": "false",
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
        if not source.replica_set:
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
        **config.POSTGRES_RUN_PROPERTIES,
        **EXACT_VALUE_PROPERTIES,
    }


def _is_for_all(step: Transform, source: Database) -> bool:
    return step.tables in EVERY_TABLE or set(step.tables) >= set(source.tables)


def _operations(spec: Spec, source: Database, notes: Notes) -> Properties:
    kept = set(OPERATIONS)
    for path, step in spec.steps():
        if isinstance(step, Keep) and step.operations is not None:
            if _is_for_all(step, source):
                kept &= set(step.operations)
            elif set(step.operations) != set(OPERATIONS):
                message = "Debezium skips an operation for all tables or for none."
                notes.leak((*path, "operations"), message, "Give these tables their own pipeline.")
    if "snapshot" not in kept and source.snapshot == "only":
        notes.gap(("source", "snapshot"), "No event is kept.", "Keep snapshots.")
    skipped = [code for name, code in OPERATIONS.items() if name not in {*kept, "snapshot"}]
    modes = SNAPSHOT_MODES if isinstance(source, PostgresOptions) else source.snapshot_modes
    mode = modes.get(source.snapshot if "snapshot" in kept else "never")
    return {
        **({"snapshot.mode": mode} if mode else {}),
        "skipped.operations": ",".join(skipped) or "none",
    }


def _values(spec: Spec, notes: Notes) -> dict[str, str]:
    if spec.values.decimals == "number":
        message = "Debezium rounds a decimal to a double, which holds about 15 digits."
        notes.note(("values", "decimals"), message, "Use `text` to keep every digit.")
    return spec.values.to_properties()


def _transforms(spec: Spec, source: Database, notes: Notes) -> Iterator[Smt]:
    if isinstance(source, PostgresOptions):
        yield config.without_transaction_records(spec.name)
    is_routed = False
    for path, smt, tables in _chain(spec, notes):
        if tables not in EVERY_TABLE and (smt.predicate or is_routed):
            message = (
                "Debezium finds a step's tables by one predicate, on a topic not yet rerouted."
            )
            gap = notes.leak if _may_hide_from(spec, path) else notes.gap
            gap((*path, "tables"), message, "Write this transform's predicate by hand.")
        # Logical messages are never shaped, and their topic names no table.
        if not smt.predicate and (tables not in EVERY_TABLE or (source.messages and not is_routed)):
            smt = replace(smt, predicate=_on_tables(spec, tables))
        is_routed |= smt.is_router
        yield smt


def _chain(spec: Spec, notes: Notes) -> list[tuple[SpecPath, Smt, list[str]]]:
    """Each transform with its place and its tables, in the order in which Debezium needs them."""
    context = Context(spec.pipeline_facts, spec.config)
    steps = [(path, step) for path, step in spec.steps() if isinstance(step, Transform)]
    fixed = [path for path, step in steps if isinstance(step, Java) and not step.fits_anywhere]
    ranked: list[tuple[float, SpecPath, Smt, list[str]]] = []
    for path, step in steps:
        gap = notes.leak if _may_hide_from(spec, path) else notes.gap
        if isinstance(spec.source, MongoDbOptions) and not isinstance(step, Java | Keep):
            fix = "Write Java steps, starting with ExtractNewDocumentState."
            gap(path, "Debezium's transforms for rows do not read documents.", fix)
            continue
        try:
            equivalent = step.to_debezium(context)
        except NoEquivalent as missing:
            gap(path, f"Debezium has nothing for {missing}.", _KEEP_RUNNING)
            continue
        if equivalent.difference:
            notes.note(path, equivalent.difference, "See docs/debezium.md.")
        # Steps find their tables by topic, so routers go last where they can.
        goes_last = isinstance(step, Java) and all(path > each for each in fixed)
        rank = math.inf if goes_last else step.stage
        if path in fixed:
            # Unlike Rowtailor, Debezium can run a Java step after the steps listed before it.
            rank = max(earlier.stage for place, earlier in steps if place <= path)
        ranked += [(rank, path, smt, step.tables) for smt in equivalent.transforms]
    for pattern in masked(spec, "redact"):
        if can_mask_field(spec, pattern):
            table, column = split_column_name(pattern)
            mask = Smt(config.MASK_FIELD, {"fields": column})
            ranked.append((Stage.SHAPE, ("columns", "mask"), mask, [table]))
    return [entry[1:] for entry in sorted(ranked, key=lambda entry: entry[0])]


def _may_hide_from(spec: Spec, path: SpecPath) -> bool:
    """Whether dropping this step may expose data, even by breaking a later step that hides it."""
    if path[0] == "columns":
        return True
    step, *later = spec.transforms[int(path[1]) :]
    overwrites = isinstance(step, AddFields) and any(field.overwrite for field in step.fields)
    is_own_code = isinstance(step, Java | Python)
    removals = [each for each in later if each.withholds and each.stage is Stage.FIELDS]
    return step.withholds or overwrites or is_own_code or bool(removals)


def _on_tables(spec: Spec, tables: Iterable[str]) -> Predicate:
    choices = "|".join(to_table_regex(table, is_topic=True) for table in tables)
    return Predicate(BY_TOPIC, {"pattern": f"{to_regex(spec.name)}\\.({choices})"})
