"""PostgreSQL's dates and times, in ISO style and UTC, to Debezium's encodings."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import repeat
from operator import floordiv, sub
from typing import Any

from rowtailor.connectors.postgres.native.conversion import Conversion
from rowtailor.events import temporal
from rowtailor.events.codecs import codec_for
from rowtailor.events.temporal import MICROSECOND, MILLISECOND, DistantTime
from rowtailor.events.types import FieldType

_EPOCH = datetime(1970, 1, 1)
_INTERVAL = re.compile(
    r"(?:(?P<Y>[+-]?\d+) years? ?)?(?:(?P<M>[+-]?\d+) mons? ?)?(?:(?P<D>[+-]?\d+) days? ?)?"
    r"(?:(?P<sign>[+-]?)(?P<hours>\d+):(?P<minutes>\d\d):0?(?P<seconds>[\d.]+))?"
)


def _to_moment(text: str) -> Any:
    """A date or timestamp of any year, in the form that the codecs encode."""
    if text.endswith("infinity"):
        return DistantTime(text)
    year, rest = text.removesuffix(" BC").removesuffix("+00").split("-", 1)
    number = 1 - int(year) if text.endswith(" BC") else int(year)
    return temporal.to_datetime(temporal.parse_moment(f"{number:+05}-{rest.replace(' ', 'T')}")[0])


def date_converter(type_: FieldType) -> Callable[[str], Any]:
    encode = codec_for(type_).encode
    return lru_cache(maxsize=4096)(lambda text: encode(_to_moment(text)))


def timestamp_converter(type_: FieldType, is_for_mirror: bool) -> Conversion:
    """From the year 294247, microseconds need more than 64 bits, which only a mirror takes."""
    codec, parse = codec_for(type_), datetime.fromisoformat
    tick = timedelta(microseconds=1 if "Micro" in str(type_.name) else 1000)

    def convert(text: str) -> Any:
        try:
            return (parse(text) - _EPOCH) // tick
        except ValueError:
            moment = _to_moment(text)
        if not is_for_mirror or text.endswith("infinity"):
            return codec.encode(moment)
        count = temporal.moment_nanos(moment) // temporal.clock_nanos(tick)
        if codec.decode(count) != moment:  # Debezium's number for infinity
            raise ValueError
        return count

    def many(texts: Sequence[str]) -> list[int]:
        return list(map(floordiv, map(sub, map(parse, texts), repeat(_EPOCH)), repeat(tick)))

    return Conversion(convert, many)


def zoned_timestamp_converter(precision: int) -> Conversion:
    """Debezium writes as many digits of a second as the column has."""
    digits = 6 if precision < 0 else precision
    end = 20 + digits

    def convert(text: str) -> str:
        if text[end:] == "+00" and text[19] == ".":
            return f"{text[:10]}T{text[11:end]}Z"
        if text[4] == "-" and text[-1] == "0":
            whole, _, part = text[:-3].replace(" ", "T").partition(".")
        elif text.endswith("infinity"):
            return text
        else:
            utc = temporal.to_utc_text(temporal.moment_nanos(_to_moment(text)))
            whole, _, part = utc[:-1].partition(".")
        return f"{whole}.{part.ljust(digits, '0')}Z" if digits else f"{whole}Z"

    def many(texts: Sequence[str]) -> list[str]:
        spelled = ",".join(texts).replace("+00", "Z").replace(" ", "T").split(",")
        return [
            each if each[end:] == "Z" and each[19] == "." else convert(text)
            for each, text in zip(spelled, texts, strict=True)
        ]

    return Conversion(convert, many if digits else None)


def time_converter(type_: FieldType) -> Callable[[str], int]:
    unit = MICROSECOND if type_.wire == "int64" else MILLISECOND
    return lambda text: temporal.parse_time(f"{text}Z")[0] // unit


def to_interval(text: str) -> str:
    if text.endswith("infinity"):
        return text
    if not (match := _INTERVAL.fullmatch(text)):
        raise ValueError
    days = "".join(f"{int(match[unit] or 0)}{unit}" for unit in "YMD")
    clock = (
        str(int(match["hours"] or 0)),
        str(int(match["minutes"] or 0)),
        match["seconds"] or "0",
    )
    sign = "-" if match["sign"] == "-" else ""
    hours, minutes, seconds = (part if part == "0" else sign + part for part in clock)
    return f"P{days}T{hours}H{minutes}M{seconds}S"
