"""Row images that show only the key, for the deletes of rows that Keep may not show."""

from collections.abc import Collection

from rowtailor.compiler.flow import Flow
from rowtailor.events.event import Row
from rowtailor.events.fallback_values import fallback_values_for


class KeyOnly:
    def __init__(self, flow: Flow) -> None:
        self._key = _key_columns(flow)
        self._metadata = {name for name in flow.columns if _is_metadata(flow, name)}
        # Kafka Connect's converter writes a column's default in place of a null.
        self._invented = {
            name: (*fallback_values_for(column.type), column.type.default)
            for name, column in flow.columns.items()
        }
        self._shown = self._key | self._metadata

    @property
    def has_key(self) -> bool:
        return bool(self._key)

    def of(self, image: Row) -> Row:
        return {name: cell if name in self._shown else None for name, cell in image.items()}

    def allow_in(self, flow: Flow) -> None:
        for name in flow.columns.keys() - self._shown:
            flow.make_optional(name)

    def are_real(self, image: Row, names: Collection[str]) -> bool:
        """Whether none of these values is one that Debezium puts where PostgreSQL sent none."""
        return all(image.get(name) not in self._invented.get(name, (None,)) for name in names)

    def has_more_than_a_key(self, image: Row) -> bool:
        """Guess whether a before image holds more than a key, when the key is not known."""
        return sum(self.are_real(image, [name]) for name in image.keys() - self._metadata) > 1


def _key_columns(flow: Flow) -> set[str]:
    """The columns of the source's key, and of the key that the spec chooses."""
    table = flow.table
    names = {*flow.key_columns, *(table.key.fields if table.key else ())}
    # The key of a MongoDB document has its `_id` under the name `id`.
    is_unwrapped_document = names == {"id"} and "id" not in flow.columns and "_id" in flow.columns
    return {"_id"} if table.connector == "mongodb" or is_unwrapped_document else names


def _is_metadata(flow: Flow, name: str) -> bool:
    """Whether unwrapping added this field. Without `__deleted`, a delete would look like a row."""
    is_added = flow.table.shape == "row" and name.startswith("__")
    return is_added and not name.startswith(("__before", "__after", "__updateDescription"))
