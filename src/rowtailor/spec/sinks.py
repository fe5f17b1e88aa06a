"""What an entry of `sinks` has beside its own options."""

from hashlib import sha256
from typing import Annotated, Any, Union, cast

from pydantic import Field, create_model

from rowtailor.connectors.sink import SinkOptions
from rowtailor.options import DataName, OneOrMore, Options, picks
from rowtailor.spec.registry import SINKS, TRANSFORMS
from rowtailor.steps.values import Values

_AnyTransform = Annotated[Union[TRANSFORMS], Field(discriminator="type")]  # type: ignore[valid-type]  # noqa: UP007


class SinkScope(Options):
    tables: Annotated[OneOrMore[DataName], Field(min_length=1), picks("table")] = Field(
        default=["*"]
    )
    """The source's tables that this sink gets. Globs work."""
    values: Values | None = None
    """In place of the spec's `values`."""
    transforms: OneOrMore[_AnyTransform] | None = None
    """In place of the spec's `transforms`."""


def _with_scope(model: type[SinkOptions]) -> type[SinkScope]:
    # It inherits its descriptions. Searching for its source would slow every start.
    config = {"use_attribute_docstrings": False}
    name, bases = f"Scoped{model.__name__}", (SinkScope, model)
    scoped: Any = create_model(name, __base__=bases, __doc__=model.__doc__, __cls_kwargs__=config)
    return cast(type[SinkScope], scoped)


SCOPED_SINKS = tuple(map(_with_scope, SINKS))


def without_scope(sink: SinkScope) -> SinkOptions:
    model = SINKS[SCOPED_SINKS.index(type(sink))]
    given = sink.model_fields_set.intersection(model.model_fields)
    return model.model_construct(given, **{name: getattr(sink, name) for name in given})


def to_digest(sink: SinkOptions) -> str:
    """It stays the same when a sink gets another name. It covers no secret's value."""
    return sha256(sink.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:16]
