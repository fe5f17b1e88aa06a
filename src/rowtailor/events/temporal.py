"""Dates, times and durations that Python's own types cannot hold, and the way to and from them.

Everything here counts nanoseconds: from 1970 for a moment, from midnight for a time of day.
"""

import math
import operator
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import Any, Final, Self

MICROSECOND: Final = 1000
MILLISECOND: Final = 1000 * MICROSECOND
SECOND: Final = 1000 * MILLISECOND
DAY: Final = 86_400 * SECOND

EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
EPOCH_ORDINAL: Final = EPOCH.toordinal()
_FIRST_DAY = date.min.toordinal() - EPOCH_ORDINAL
_LAST_DAY = date.max.toordinal() - EPOCH_ORDINAL
# The Gregorian calendar repeats every 400 years, so `date` can do the sums for any year.
_CYCLE_YEARS, _CYCLE_DAYS = 400, 146_097

_CLOCK = r"(?P<hour>\d{2,}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:\.(?P<part>\d{1,9}))?)?"
_ZONE = r"(?P<zone>Z|[+-]\d\d:\d\d(?::\d\d)?)"
_MOMENT = re.compile(rf"([+-]?\d{{4,9}})-(\d\d)-(\d\d)(?:T{_CLOCK})?{_ZONE}?", re.ASCII)
_TIME = re.compile(rf"(?P<minus>-)?{_CLOCK}{_ZONE}", re.ASCII)


def _by_moment(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    def method(self: "DistantTime", other: object) -> Any:
        if isinstance(other, DistantTime | date):
            return compare(to_position(self), to_position(other))
        return NotImplemented

    return method


class DistantTime(str):
    """`infinity`, `-infinity`, or the ISO text of a date or timestamp outside the years 1 to 9999.

    It sorts by time among its own kind, dates and datetimes. Year 0 is 1 BC.
    """

    __slots__ = ()
    __lt__ = _by_moment(operator.lt)
    __le__ = _by_moment(operator.le)
    __gt__ = _by_moment(operator.gt)
    __ge__ = _by_moment(operator.ge)

    @property
    def is_infinite(self) -> bool:
        return self in (INFINITY, NEGATIVE_INFINITY)

    def __repr__(self) -> str:
        return f"DistantTime({str(self)!r})"


INFINITY: Final = DistantTime("infinity")
NEGATIVE_INFINITY: Final = DistantTime("-infinity")


def _with_nanosecond(name: str) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: object) -> Any:
        if self._plain_type.__eq__(self, other) is True:
            return getattr(operator, name)(self.nanosecond, getattr(other, "nanosecond", 0))
        return getattr(self._plain_type, name)(self, other)

    return method


class _Nanoseconds:
    """Keeps the three digits after the microseconds. Arithmetic on the value drops them."""

    _plain_type: Any
    nanosecond = 0

    __eq__ = _with_nanosecond("__eq__")
    __ne__ = _with_nanosecond("__ne__")
    __lt__ = _with_nanosecond("__lt__")
    __le__ = _with_nanosecond("__le__")
    __gt__ = _with_nanosecond("__gt__")
    __ge__ = _with_nanosecond("__ge__")

    @classmethod
    def of(cls, plain: Any, nanosecond: int) -> Self:
        value = cls(*plain.__reduce__()[1])
        value.nanosecond = nanosecond
        return value

    def __hash__(self) -> int:
        return hash(self._plain_type.__hash__(self))

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return (*self._plain_type.__reduce__(self), {"nanosecond": self.nanosecond})

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, nanosecond={self.nanosecond})"


class NanoDatetime(_Nanoseconds, datetime):
    _plain_type = datetime

    def __str__(self) -> str:
        return to_timestamp_text(self)


class NanoTime(_Nanoseconds, time):
    _plain_type = time

    def __str__(self) -> str:
        return to_time_text(self)


class NanoTimedelta(_Nanoseconds, timedelta):
    _plain_type = timedelta

    def __str__(self) -> str:
        return to_time_text(self)


# From nanoseconds


def to_date(nanos: int) -> date | DistantTime:
    days = nanos // DAY
    if _FIRST_DAY <= days <= _LAST_DAY:
        return date.fromordinal(days + EPOCH_ORDINAL)
    return DistantTime(_day_text(days))


def to_datetime(nanos: int, zone: tzinfo | None = UTC) -> datetime | DistantTime:
    """The moment at which a wall clock in `zone` reads `nanos`."""
    if not _FIRST_DAY <= nanos // DAY <= _LAST_DAY:
        return DistantTime(to_utc_text(nanos - _offset_nanos(zone)))
    micros, nanosecond = divmod(nanos, MICROSECOND)
    plain = (EPOCH + timedelta(0, 0, micros)).replace(tzinfo=zone)
    return NanoDatetime.of(plain, nanosecond) if nanosecond else plain


def to_time(nanos: int, zone: tzinfo | None = None) -> time | timedelta:
    if not 0 <= nanos < DAY:
        return to_timedelta(nanos - _offset_nanos(zone))
    micros, nanosecond = divmod(nanos, MICROSECOND)
    plain = (EPOCH + timedelta(0, 0, micros)).time().replace(tzinfo=zone)
    return NanoTime.of(plain, nanosecond) if nanosecond else plain


def to_timedelta(nanos: int) -> timedelta:
    micros, nanosecond = divmod(nanos, MICROSECOND)
    plain = timedelta(0, 0, micros)
    return NanoTimedelta.of(plain, nanosecond) if nanosecond else plain


# To nanoseconds


def moment_nanos(value: date | DistantTime) -> int:
    """A date counts as its midnight, and a datetime without a zone as UTC."""
    if isinstance(value, DistantTime):
        nanos, zone = parse_moment(value)
        return nanos - _offset_nanos(zone)
    nanos = (value.toordinal() - EPOCH_ORDINAL) * DAY
    if isinstance(value, datetime):
        return nanos + clock_nanos(value) - clock_nanos(value.utcoffset() or timedelta())
    return nanos


def clock_nanos(value: datetime | time | timedelta) -> int:
    if isinstance(value, timedelta):
        seconds, micros = value.days * 86_400 + value.seconds, value.microseconds
    else:
        seconds, micros = (value.hour * 60 + value.minute) * 60 + value.second, value.microsecond
    return seconds * SECOND + micros * MICROSECOND + getattr(value, "nanosecond", 0)


def to_position(value: date | DistantTime) -> float:
    if isinstance(value, DistantTime) and value.is_infinite:
        return math.inf if value == INFINITY else -math.inf
    return moment_nanos(value)


def _offset_nanos(zone: tzinfo | None) -> int:
    offset = zone.utcoffset(None) if zone else None
    return clock_nanos(offset) if offset else 0


# From text


def parse_moment(text: str) -> tuple[int, tzinfo | None]:
    """Read an ISO date or timestamp of any year, as a wall clock and its zone."""
    if (match := _MOMENT.fullmatch(text)) is None or int(match["hour"] or 0) > 23:
        raise ValueError
    cycles, year = divmod(int(match[1]) - 1, _CYCLE_YEARS)
    ordinal = date(year + 1, int(match[2]), int(match[3])).toordinal() + cycles * _CYCLE_DAYS
    return (ordinal - EPOCH_ORDINAL) * DAY + _matched_clock(match), _matched_zone(match)


def parse_time(text: str) -> tuple[int, tzinfo | None]:
    """Read an ISO time with its zone. It may be negative, or longer than a day."""
    if (match := _TIME.fullmatch(text)) is None:
        raise ValueError
    return _matched_clock(match) * (-1 if match["minus"] else 1), _matched_zone(match)


def _matched_clock(match: re.Match[str]) -> int:
    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    return ((hour * 60 + minute) * 60 + second) * SECOND + int((match["part"] or "").ljust(9, "0"))


def _matched_zone(match: re.Match[str]) -> tzinfo | None:
    if match["zone"] is None:
        return None
    return timezone(time.fromisoformat(f"00:00{match['zone']}").utcoffset() or timedelta())


# To text, as Java's ISO formatters write it: seconds always, and no zeros at a fraction's end


def to_timestamp_text(value: datetime) -> str:
    return f"{date.isoformat(value)}T{_clock_text(clock_nanos(value))}{_zone_text(value)}"


def to_utc_text(nanos: int) -> str:
    days, clock = divmod(nanos, DAY)
    return f"{_day_text(days)}T{_clock_text(clock)}Z"


def to_time_text(value: time | timedelta) -> str:
    return _clock_text(clock_nanos(value)) + (_zone_text(value) if isinstance(value, time) else "")


def to_duration_text(value: timedelta) -> str:
    nanos = clock_nanos(value)
    seconds, part = divmod(abs(nanos), SECOND)
    clock = f"{seconds // 3600}H{seconds // 60 % 60}M{seconds % 60}{_fraction_text(part)}S"
    return f"{'-' * (nanos < 0)}PT{clock}"


def _day_text(days: int) -> str:
    cycles, ordinal = divmod(days + EPOCH_ORDINAL - 1, _CYCLE_DAYS)
    day = date.fromordinal(ordinal + 1)
    year = day.year + cycles * _CYCLE_YEARS
    return (f"{year:04}" if 0 <= year <= 9999 else f"{year:+05}") + day.isoformat()[4:]


def _clock_text(nanos: int) -> str:
    seconds, part = divmod(abs(nanos), SECOND)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{_fraction_text(part)}"
    return f"-{clock}" if nanos < 0 else clock


def _fraction_text(nanos: int) -> str:
    return f".{nanos:09}".rstrip("0") if nanos else ""


def _zone_text(value: datetime | time) -> str:
    if (offset := value.utcoffset()) is None:
        return ""
    return timezone(offset).tzname(None).removeprefix("UTC") or "Z"
