"""The sources, sinks and steps that a spec can name: our own, and those of installed packages."""

import logging
from importlib.metadata import entry_points
from typing import TypeVar

from rowtailor.capture.source import SourceOptions
from rowtailor.compiler.custom import describe_exception
from rowtailor.compiler.step import Transform
from rowtailor.connectors.plugin_source import PluginSource
from rowtailor.connectors.registry import BUILT_IN_SINKS, BUILT_IN_SOURCES
from rowtailor.connectors.sink import SinkOptions
from rowtailor.options import Options, type_names
from rowtailor.steps import BUILT_IN_TRANSFORMS
from rowtailor.steps.custom import PluginStep

Model = TypeVar("Model", bound=Options)

log = logging.getLogger(__name__)

_INSTALLED = entry_points()


def _with_plugins(own: tuple[type[Model], ...], group: str, base: type) -> tuple[type[Model], ...]:
    """A broken plug-in is left out, so that it stops only the specs that name it."""
    models = list(own)
    for entry in sorted(_INSTALLED.select(group=group), key=lambda each: each.value):
        try:
            model = entry.load()
        except Exception as error:
            problem = f"It cannot be imported: {describe_exception(error)}"
        else:
            problem = _problem_with(model, base, models)
        if problem:
            log.warning('The plug-in "%s" of %s is left out. %s', entry.value, group, problem)
        else:
            models.append(model)
    return tuple(models)


def _problem_with(model: object, base: type, known: list[type[Model]]) -> str:
    if not (isinstance(model, type) and issubclass(model, base) and issubclass(model, Options)):
        return f"It is no subclass of rowtailor.plugins.{base.__name__}."
    if not type_names(model):
        return 'It needs a field such as `type: Literal["its_name"]`.'
    if model.__abstractmethods__:
        return f"It lacks the method `{min(model.__abstractmethods__)}`."
    taken = {name for each in known for name in type_names(each)}.intersection(type_names(model))
    return f'The type "{min(taken)}" is taken.' if taken else ""


SOURCES: tuple[type[SourceOptions], ...] = _with_plugins(
    BUILT_IN_SOURCES, "rowtailor.sources", PluginSource
)
SINKS = _with_plugins(BUILT_IN_SINKS, "rowtailor.sinks", SinkOptions)
TRANSFORMS: tuple[type[Transform], ...] = _with_plugins(
    BUILT_IN_TRANSFORMS, "rowtailor.steps", PluginStep
)
