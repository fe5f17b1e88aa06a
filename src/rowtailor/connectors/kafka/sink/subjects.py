"""The Avro schemas of a table's keys and values, and their place in the registry."""

import logging
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Literal

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.table import TableSchema
from rowtailor.events.types import FieldType
from rowtailor.formats.avro.compatibility import find_incompatibilities, to_meaning
from rowtailor.formats.avro.names import Adjustment
from rowtailor.formats.avro.schemas import AvroSchema, NoSchema, expand, to_avro_schema
from rowtailor.options import Options

if TYPE_CHECKING:
    from rowtailor.connectors.kafka.registry import Registry

log = logging.getLogger(__name__)

Part = Literal["key", "value"]
Strategy = Literal["topic", "record", "topic_record"]

KEYS_MOVE = "A key's bytes hold its schema's id, so rows move to other partitions."
PLAIN_KEY = FieldType("string", optional=False)
"""A key that comes without a schema, as plain text."""
_VERSIONS_COMPARED = 20


class AvroOptions(Options):
    """How schemas are named and registered."""

    key_subject: Strategy = "topic"
    """The subject is `<topic>-key`, the record's full name, or `<topic>-<that name>`."""
    value_subject: Strategy = "topic"
    """The subject is `<topic>-value`, the record's full name, or `<topic>-<that name>`."""
    auto_register: bool = True
    """Whether a schema that its subject lacks is registered. Otherwise the run stops."""
    schema_names: Adjustment = "avro"
    """How a table's name becomes one that Avro allows."""
    field_names: Adjustment = "avro"
    """How a column's name becomes one that Avro allows."""
    nullable_columns: bool = False
    """Whether NOT NULL columns that deletes lack are null there, and so nullable in the schema.
    Otherwise they are filled with their default or a zero, as Debezium fills them."""

    def as_written(self, table: TableSchema) -> TableSchema:
        """A shaped table with the columns of Debezium's, which its subject and consumers know.

        NOT NULL columns are required, and generated ones that are not streamed are left out.
        """
        unsent = {name for name, caveat in table.caveats.items() if caveat == "unsent"}
        required = () if self.nullable_columns else table.blanked
        if not unsent and not required:
            return table
        columns = {
            name: replace(type_, optional=False) if name in required else type_
            for name, type_ in table.row.fields.items()
            if unsent.isdisjoint(table.origins.get(name, ()))
        }
        return table.with_columns(columns)

    def subject_of(self, part: Part, topic: str, table: TableSchema) -> "Subject":
        """Raises NoSchema."""
        type_ = (table.key or PLAIN_KEY) if part == "key" else table.value
        owner = f"The {part}s of {table.name or table.destination}"
        try:
            schema = to_avro_schema(type_, self.schema_names, self.field_names)
        except NoSchema as error:
            raise NoSchema(f"{owner} have no Avro schema. {error.message}", error.fix) from None
        strategy = self.key_subject if part == "key" else self.value_subject
        is_outbox = bool(table.routing and table.routing.is_outbox)
        if strategy == "topic":
            return Subject(f"{topic}-{part}", schema, part, owner, self.auto_register, is_outbox)
        if type_.wire != "struct":
            fix = f"Write `avro: {{{part}_subject: topic}}`."
            raise NoSchema(f"{owner} are no records, so they have no record's name.", fix)
        record = expand(schema)[-1] if type_.optional else expand(schema)
        name = record["name"] if strategy == "record" else f"{topic}-{record['name']}"
        return Subject(name, schema, part, owner, self.auto_register, is_outbox)


class SchemaRefused(RowtailorError):
    """The subject does not have this schema, and will not get it."""


@dataclass(frozen=True, slots=True)
class Subject:
    """A subject, and the schema that one table needs in it."""

    name: str
    schema: AvroSchema
    part: Part
    owner: str
    """Whose schema it is, as a sentence starts."""
    may_register: bool
    is_outbox: bool = False

    def resolve(self, registry: "Registry") -> int:
        """The schema's id. It is registered if need be."""
        schema_id, earlier = self._find(registry)
        if schema_id is not None:
            return schema_id
        if (schema_id := registry.register(self.name, self.schema)) is None:
            raise self._incompatible(earlier)
        log.info("Registered schema %d for the subject %s.", schema_id, self.name)
        if earlier and self.part == "key":
            log.warning("%s have a new schema. %s", self.owner, KEYS_MOVE)
        return schema_id

    def replaces_another(self, registry: "Registry") -> bool:
        """Whether `resolve` would add a version to earlier ones. It raises what that would."""
        schema_id, earlier = self._find(registry)
        if schema_id is None and not registry.accepts(self.name, self.schema):
            raise self._incompatible(earlier)
        return schema_id is None and bool(earlier)

    def _find(self, registry: "Registry") -> tuple[int | None, list[AvroSchema]]:
        """The id of a version that will do, or else the subject's versions, expanded.

        Converters differ in the order of properties and in defaults, which change no record's
        bytes. A new id for such a difference would send every key to another partition.
        """
        if (schema_id := registry.find(self.name, self.schema)) is not None:
            return schema_id, []
        found = islice(registry.versions(self.name), _VERSIONS_COMPARED)
        versions, own = (
            {schema_id: expand(schema) for schema_id, schema in found},
            expand(self.schema),
        )
        fitting = [schema_id for schema_id, schema in versions.items() if schema == own]
        if self.part == "key" or not self.may_register:
            fitting += (
                n for n, schema in versions.items() if to_meaning(schema) == to_meaning(own)
            )
        if not fitting and not self.may_register:
            raise SchemaRefused(
                f"{self.owner} have a schema that the subject {self.name} lacks"
                f"{_first_difference(own, next(iter(versions.values()), own))}.",
                "Register it, or write `avro: {auto_register: true}`.",
            )
        return next(iter(fitting), None), list(versions.values())

    def _incompatible(self, earlier: list[AvroSchema]) -> SchemaRefused:
        own = expand(self.schema)
        # The subject's level is not asked for, since reading it may take other rights.
        comparisons = (
            find_incompatibilities(old, own, is_forward=is_forward)
            for old in earlier
            for is_forward in (False, True)
        )
        found = next(filter(None, comparisons), [])
        causes = f": {'; '.join(map(str, found))}" if found else ""
        fixes = "".join(f"{fix}. " for fix in dict.fromkeys(each.fix for each in found))
        if self.is_outbox and self.part == "value":  # No step reaches into a payload.
            fixes = "With `expand_json`, each payload makes its own schema. Without, all are text. "
        return SchemaRefused(
            f"{self.owner} have a schema that the subject {self.name} refuses as incompatible"
            f"{causes}.",
            f"{fixes}If the consumers are ready for the change, relax the subject's compatibility"
            " level in the registry, or write to a new `topic`.",
        )


def _first_difference(own: AvroSchema, latest: AvroSchema) -> str:
    """Names the first field that is not alike in both, for the end of a sentence."""
    path: list[str] = []
    while True:
        ours, theirs = map(_fields_of, (own, latest))
        names = (n for n in ours | theirs if n not in ours or n not in theirs)
        changed = (n for n in ours if n in theirs and to_meaning(ours[n]) != to_meaning(theirs[n]))
        if (name := next(names, None) or next(changed, None)) is None:
            return f': the field "{".".join(path)}" differs from its last version' if path else ""
        path += [] if name in ("before", "after") and not path else [name]
        own, latest = (ours[name], theirs[name]) if name in ours and name in theirs else ([], [])


def _fields_of(schema: AvroSchema) -> dict[str, AvroSchema]:
    branches = schema if isinstance(schema, list) else [schema]
    return {field["name"]: field["type"] for each in branches for field in each.get("fields", ())}
