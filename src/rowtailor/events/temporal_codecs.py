"""Conversions for dates, times, timestamps and durations. The unit comes from the schema alone."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, TypeVar

from rowtailor.events import temporal
from rowtailor.events.conversion import Conversion, Kind, expect
from rowtailor.events.temporal import (
    DAY,
    EPOCH,
    EPOCH_ORDINAL,
    INFINITY,
    MICROSECOND,
    MILLISECOND,
    NEGATIVE_INFINITY,
    DistantTime,
)

T = TypeVar("T")


def _infinities(positive: Iterable[T], negative: Iterable[T]) -> dict[T, DistantTime]:
    """The encoded values that stand for an infinity. The first of each sign is the one we write."""
    return dict.fromkeys(positive, INFINITY) | dict.fromkeys(negative, NEGATIVE_INFINITY)


# From PostgresValueConverter and the JDBC driver's PGStatement. Dates overflow on their way, one
# way in the stream and another in a snapshot, where the JVM's zone can move them on by a day.
_DAY_INFINITIES = _infinities(
    (-2147472692, -622191234, -622191233), (-2147472691, -625821272, -625821273)
)
_DRIVER_MAX, _DRIVER_MIN = 9223372036825200000, -9223372036832400000
_INT64_MAX, _INT64_MIN = 2**63 - 1, -(2**63)
_MILLI_INFINITIES = _infinities(
    (_DRIVER_MAX // 1000, _DRIVER_MAX, _INT64_MAX), (_DRIVER_MIN // 1000, _DRIVER_MIN, _INT64_MIN)
)
_MICRO_INFINITIES = _infinities((_DRIVER_MAX, _INT64_MAX), (_DRIVER_MIN, _INT64_MIN))
_NANO_INFINITIES = _infinities((_INT64_MAX,), (_INT64_MIN,))
_TEXT_INFINITIES = _infinities(
    (
        *("infinity", "-5877611-06-21Z", "+292278994-08-16Z", "+292278994-08-17Z"),
        "+294247-01-10T04:00:25.2Z",
    ),
    (
        *("-infinity", "-5877611-06-22Z", "+292269055-12-02Z", "+292269055-12-03Z"),
        "-290308-12-21T19:59:27.6Z",
    ),
)


def _in_units(nanos: int, unit: int) -> int:
    count, rest = divmod(nanos, unit)
    if rest or not _INT64_MIN <= count <= _INT64_MAX:
        raise ValueError
    return count


def _moment_writer(unit: int, infinities: Mapping[int, DistantTime]) -> Callable[[Any], int]:
    markers = {infinity: marker for marker, infinity in reversed(list(infinities.items()))}
    return lambda value: markers.get(value) or _in_units(temporal.moment_nanos(value), unit)


def _read_days(days: int) -> date | DistantTime:
    if type(days) is not int:
        raise TypeError
    try:
        return date.fromordinal(days + EPOCH_ORDINAL)
    except (ValueError, OverflowError):
        return _DAY_INFINITIES.get(days) or temporal.to_date(days * DAY)


def _timestamp(unit: int, infinities: Mapping[int, DistantTime]) -> Conversion:
    def read_any(count: int) -> datetime | DistantTime:
        return infinities.get(expect(int, count)) or temporal.to_datetime(count * unit)

    tick = timedelta(microseconds=unit // MICROSECOND)

    def read(count: int) -> datetime | DistantTime:
        if type(count) is not int:
            raise TypeError
        try:
            return EPOCH + tick * count
        except OverflowError:
            return read_any(count)

    return Conversion("timestamp", read if tick else read_any, _moment_writer(unit, infinities))


def _clock(kind: Kind, unit: int, from_nanos: Callable[[int], time | timedelta]) -> Conversion:
    return Conversion(
        kind,
        lambda count: from_nanos(expect(int, count) * unit),
        lambda value: _in_units(temporal.clock_nanos(value), unit),
    )


def _read_date_text(text: str) -> date | DistantTime:
    if text in _TEXT_INFINITIES:
        return _TEXT_INFINITIES[text]
    return temporal.to_date(_in_units(temporal.parse_moment(text)[0], DAY) * DAY)


def _write_date_text(value: date | DistantTime) -> str:
    if isinstance(value, DistantTime):
        return str(value) if value.is_infinite else f"{value}Z"
    return f"{expect(date, value).isoformat()}Z"


def _read_timestamp_text(text: str) -> datetime | DistantTime:
    # The usual spelling: a four-digit year, at most microseconds, and UTC.
    if 20 <= len(text) <= 27 and text[4] == "-" and text[-1] == "Z":
        return datetime.fromisoformat(text)
    if text in _TEXT_INFINITIES:
        return _TEXT_INFINITIES[text]
    nanos, zone = temporal.parse_moment(text)
    if zone is None:
        raise ValueError
    return temporal.to_datetime(nanos, zone)


def _write_utc_text(value: datetime | DistantTime) -> str:
    if type(value) is datetime and value.tzinfo is UTC:
        text = value.isoformat()[:-6]
        return f"{text.rstrip('0') if value.microsecond else text}Z"
    if isinstance(value, DistantTime) and value.is_infinite:
        return str(value)
    return temporal.to_utc_text(temporal.moment_nanos(value))


def _write_zoned_text(value: datetime | DistantTime) -> str:
    if isinstance(value, datetime) and value.utcoffset():
        return temporal.to_timestamp_text(value)
    return _write_utc_text(value)


def _write_time_text(value: time | timedelta) -> str:
    has_zone = isinstance(value, time) and value.tzinfo is not None
    return temporal.to_time_text(value) + ("" if has_zone else "Z")


_DATE = Conversion("date", _read_days, _moment_writer(DAY, _DAY_INFINITIES))
_TIME = _clock("time", MILLISECOND, temporal.to_time)
_TIMESTAMP = _timestamp(MILLISECOND, _MILLI_INFINITIES)

ISO_DATE = "io.debezium.time.IsoDate"
ISO_TIME = "io.debezium.time.IsoTime"
ISO_TIMESTAMP = "io.debezium.time.IsoTimestamp"

TIME_CONVERSIONS = {
    "org.apache.kafka.connect.data.Date": _DATE,
    "org.apache.kafka.connect.data.Time": _TIME,
    "org.apache.kafka.connect.data.Timestamp": _TIMESTAMP,
    "io.debezium.time.Date": _DATE,
    "io.debezium.time.Time": _TIME,
    "io.debezium.time.MicroTime": _clock("time", MICROSECOND, temporal.to_time),
    "io.debezium.time.NanoTime": _clock("time", 1, temporal.to_time),
    "io.debezium.time.Timestamp": _TIMESTAMP,
    "io.debezium.time.MicroTimestamp": _timestamp(MICROSECOND, _MICRO_INFINITIES),
    "io.debezium.time.NanoTimestamp": _timestamp(1, _NANO_INFINITIES),
    "io.debezium.time.MicroDuration": _clock("duration", MICROSECOND, temporal.to_timedelta),
    "io.debezium.time.NanoDuration": _clock("duration", 1, temporal.to_timedelta),
    "io.debezium.time.ZonedTimestamp": Conversion(
        "timestamp", _read_timestamp_text, _write_zoned_text
    ),
    "io.debezium.time.ZonedTime": Conversion(
        "time", lambda text: temporal.to_time(*temporal.parse_time(text)), _write_time_text
    ),
    ISO_DATE: Conversion("date", _read_date_text, _write_date_text),
    # Debezium adds a `Z` to these two types, although the column has no zone.
    ISO_TIME: Conversion(
        "time", lambda text: temporal.to_time(temporal.parse_time(text)[0]), _write_time_text
    ),
    ISO_TIMESTAMP: Conversion("timestamp", _read_timestamp_text, _write_utc_text),
}
