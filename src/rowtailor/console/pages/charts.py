"""A chart of one of a pipeline's metrics, with its latest value."""

from collections.abc import Callable, Sequence
from typing import Any

from nicegui import ui

from rowtailor.console.core.console import Measurement
from rowtailor.console.pages.widgets import box, text

_GREY = "#8a90a6"
_LABELS = {"color": _GREY, "hideOverlap": True}
_COMPACT = "value => Intl.NumberFormat('en', {notation: 'compact'}).format(value)"
_UNKNOWN = "Not known"


class MetricChart:
    def __init__(self, title: str, name: str, to_text: Callable[[Any], str], colour: str) -> None:
        """`name` is a field of `Measurement`. The chart is hidden if it has no values."""
        self._name, self._to_text = name, to_text
        with box("card tight", "section") as self._card:
            self._card.props["aria-label"] = title
            text(title, "small muted")
            self._figure = text(_UNKNOWN, "figure")
            self._chart = ui.echart(_chart_options(colour)).classes("chart")

    def show(self, metrics: Sequence[Measurement]) -> None:
        points = tuple((each.at.timestamp() * 1000, getattr(each, self._name)) for each in metrics)
        self._chart.options["series"][0]["data"] = points
        self._card.visible = any(value is not None for _, value in points)
        latest = points[-1][1] if points else None
        self._figure.text = _UNKNOWN if latest is None else self._to_text(latest)


def _chart_options(colour: str) -> dict[str, Any]:
    return {
        "animation": False,
        "useUTC": True,
        "color": [colour],
        "grid": {"left": 38, "right": 8, "top": 12, "bottom": 22},
        "tooltip": {"trigger": "axis"},
        "xAxis": {
            "type": "time",
            "splitNumber": 3,
            "axisLabel": _LABELS,
            "axisLine": {"lineStyle": {"color": _GREY}},
        },
        "yAxis": {
            "splitNumber": 3,
            "minInterval": 1,
            "axisLabel": _LABELS | {":formatter": _COMPACT},
            "splitLine": {"lineStyle": {"color": f"{_GREY}33"}},
        },
        "series": [{"type": "line", "showSymbol": False, "areaStyle": {"opacity": 0.12}}],
    }
