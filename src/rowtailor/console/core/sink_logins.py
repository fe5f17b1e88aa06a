"""Tries the login of each sink that `check` does not connect to."""

from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta

from rowtailor.connectors.kafka.sink.options import KafkaSinkOptions
from rowtailor.connectors.redis import RedisSink, RedisSinkOptions
from rowtailor.connectors.sink import to_inspected
from rowtailor.diagnostics import Code, Diagnostic, Outage, RowtailorError
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import sink_context_of

_TIMEOUT = timedelta(seconds=5)
# An outage's own words vary, and a deploy needs its preflight to say the same twice.
_AWAY = Diagnostic(
    Code.SINK_NOTE,
    ("sink",),
    "The sink cannot be reached, so its login is not checked.",
    "Check its address. A pipeline waits until its sink is there.",
)


def try_sink_logins(spec: Spec, *, has_tables: bool) -> Iterator[Diagnostic]:
    """An HTTP or a Python sink cannot be tried without giving it an event."""
    for each in spec.for_each_sink():
        try:
            match sink := each.sink:
                case KafkaSinkOptions():
                    sink.model_copy(update={"timeout": _TIMEOUT}).cluster("sink").topics()
                case RedisSinkOptions():
                    with closing(RedisSink(sink.with_url_read(("sink",)))) as redis:
                        redis.ping()
                case _ if not has_tables:
                    yield from map(each.locate, sink.inspect(sink_context_of(each), []))
        except Outage:
            yield each.locate(_AWAY)
        except RowtailorError as error:
            yield each.locate(to_inspected(error))
