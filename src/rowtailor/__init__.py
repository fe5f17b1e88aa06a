"""Change data capture with exact types, shaped by a YAML spec."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rowtailor.connectors.python import Refuse
    from rowtailor.diagnostics import Outage
    from rowtailor.runtime.stream import stream

__all__ = ["Outage", "Refuse", "stream"]

_HOMES = {"Outage": "diagnostics", "Refuse": "connectors.python", "stream": "runtime.stream"}


def __getattr__(name: str) -> object:
    """Load each name on first use, so that importing the package costs nothing."""
    if name not in _HOMES:
        raise AttributeError(f"module 'rowtailor' has no attribute {name!r}")
    return getattr(import_module(f"rowtailor.{_HOMES[name]}"), name)
