"""What a step is in Debezium's terms: Kafka Connect transforms, and what they cannot say."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rowtailor.options import Secret

CONNECT = "org.apache.kafka.connect.transforms."
DEBEZIUM = "io.debezium.transforms."
UNWRAP = DEBEZIUM + "ExtractNewRecordState"
REPLACE_FIELD = CONNECT + "ReplaceField$Value"
BY_TOPIC = CONNECT + "predicates.TopicNameMatches"
NULLS_OPTION = "replace.null.with.default"

Properties = dict[str, str | Secret]

_REPLACE_NULLS = {
    *("Cast", "ExtractField", "ExtractNewRecordState", "HeaderFrom", "InsertField", "MaskField"),
    *("ReplaceField", "SetSchemaMetadata", "TimestampConverter", "ValueToKey"),
}


@dataclass(frozen=True, slots=True)
class Predicate:
    class_name: str
    options: Mapping[str, str | Secret] = field(default_factory=dict)
    negate: bool = False


@dataclass(frozen=True, slots=True)
class Smt:
    """A Kafka Connect transform."""

    class_name: str
    options: Mapping[str, str | Secret] = field(default_factory=dict)
    predicate: Predicate | None = None

    @property
    def short_name(self) -> str:
        return self.class_name.rpartition(".")[2].partition("$")[0]

    @property
    def is_router(self) -> bool:
        return self.short_name.endswith("Router") or "route.by.field" in self.options

    @property
    def truthful_options(self) -> Properties:
        """Add the option that stops Connect's transforms from turning a NULL into the column's
        default."""
        options = dict(self.options)
        if self.short_name in _REPLACE_NULLS:
            options.setdefault(NULLS_OPTION, "false")
        return options

    def texts(self, class_name: str, *known: str) -> dict[str, str] | None:
        """The options as text. None if the class differs, or an option is unlisted or a secret."""
        texts = {name: text for name, text in self.options.items() if isinstance(text, str)}
        is_known = self.options.keys() <= texts.keys() & {*known, NULLS_OPTION}
        return texts if self.class_name == class_name and is_known else None


@dataclass(frozen=True, slots=True)
class Equivalent:
    transforms: tuple[Smt, ...] = ()
    difference: str | None = None
    """Where Debezium's output still differs from ours, as a sentence."""
    lacks: str | None = None
    """A part of the step that the transforms leave undone, worded as for `NoEquivalent`."""


class NoEquivalent(Exception):
    """Debezium lacks this. The text completes the sentence "Debezium has nothing for ..."."""


def to_list_option(*names: str, refusing: str = ",") -> str:
    """Connect splits a list at commas and trims its items, with no way to escape either."""
    for name in names:
        if name != name.strip() or set(name) & set(refusing):
            raise NoEquivalent(f'a field that is named "{name}"')
    return ",".join(names)


def parse_list_option(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
