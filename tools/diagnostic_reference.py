"""python -m tools.diagnostic_reference: write docs/diagnostics.md from the codes and limits."""

from pathlib import Path

from rowtailor.capture.limits import LIMITS
from rowtailor.diagnostics import Code

PAGE = Path(__file__).parents[1] / "docs" / "diagnostics.md"

_INTRODUCTION = """\
# Diagnostics

<!-- Generated from rowtailor.diagnostics and rowtailor.capture.limits, by:
     python -m tools.diagnostic_reference -->

Each diagnostic has a code, a place in the spec, a message and a fix. Codes are stable, so programs
may match on them; messages may change. See [preview and check](preview-and-check.md) for their use.
"""
_SECTIONS = {
    "error": "## Errors\n\n`check` exits with 1, and `run` does not start.",
    "warning": "## Warnings\n\nThe pipeline runs, but may not do what you meant.",
    "unknown": "## Unknown\n\nNothing can be promised either way.",
}
_LIMITS = """\
## Limits by source

Anything else is `unsupported`. The first format in a cell is the default.

| Source | `decimals` | `timestamps` | `intervals` | `binary` | `keys` |
|---|---|---|---|---|---|"""


def render() -> str:
    lines = [_INTRODUCTION]
    for severity, heading in _SECTIONS.items():
        codes = sorted((code.label, code.meaning) for code in Code if code.severity == severity)
        lines += [heading, "", "| Code | Meaning |", "|---|---|"]
        lines += [*(f"| `{label}` | {meaning} |" for label, meaning in codes), ""]
    lines.append(_LIMITS)
    for limits in LIMITS.values():
        has_keys = "yes" if limits.can_choose_keys else "no"
        cells = (limits.title, *map(", ".join, limits.formats.values()), has_keys)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
