"""How much the names and the values of two tables' columns say that one came from the other."""

import re
from collections.abc import Collection, Iterable, Set

from rowtailor.events.event import Json
from rowtailor.steps.columns.copies import TELLING_LENGTH

_COMMON_NAME = re.compile(
    r"_*(?i:id|uuid|name|title|label|description|notes?|status|type|version|email|phone"
    r"|created|updated|deleted|.*_(id|at|on|by))|.*[a-z](Id|At|On|By)|__.*"
)


def is_common(name: str) -> bool:
    """Whether unrelated tables often have a column of this name."""
    return bool(_COMMON_NAME.fullmatch(name))


def is_alike(original: Collection[str], columns: Collection[str]) -> bool:
    """Whether a table has all columns of another, and at most half as many more."""
    return 2 * len(columns) <= 3 * len(original) and all(name in columns for name in original)


def has_most_of(others: Set[str], columns: Collection[str]) -> bool:
    """Whether a table has three in four of these columns, and not many more."""
    shared = sum(name in columns for name in others)
    return 4 * shared >= 3 * len(others) and len(columns) <= 2 * len(others) + 3


def is_telling(value: Json) -> bool:
    return not isinstance(value, bool) and len(str(value)) >= TELLING_LENGTH


def formats_of(values: Iterable[Json]) -> set[str]:
    """Digits become 9 and words become a, so that the format of 123-45-6789 is 9-9-9."""
    texts = (str(value) for value in values if value is not None)
    return {re.sub(r"\d+", "9", re.sub(r"[^\W\d]+(?: [^\W\d]+)*", "a", text)) for text in texts}


def share_a_format(secrets: Iterable[Json], values: Iterable[Json]) -> bool:
    """Whether texts have a format in common that is more than words or a plain number."""
    return not _rare_formats(secrets).isdisjoint(_rare_formats(values))


def _rare_formats(values: Iterable[Json]) -> set[str]:
    texts = {v for v in values if isinstance(v, str) and re.search(r"[\d@]", v)}
    # Without letters, only the counts of digits tell a date from a telephone number.
    numbers = {text for text in texts if not re.search(r"[^\W\d]", text)}
    patterns = {re.sub(r"\d", "9", n) for n in numbers if not re.fullmatch(r"-?\d{,8}(\.\d+)?", n)}
    return formats_of(texts - numbers) | patterns
