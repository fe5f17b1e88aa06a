"""python -m benchmarks [NAME...]"""

import compileall
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

import rowtailor
from benchmarks import application, iceberg, mirror
from benchmarks.harness import Bench, progress
from benchmarks.report import Row, print_table

# Each is a module here, with `measure(bench: Bench) -> Iterator[Row]`.
NAMES = (
    *("analysis", "application", "apply", "console", "growth", "iceberg", "kafka", "memory"),
    "mirror",
    *("mysql", "native", "outage", "run", "startup", "supervised", "templates", "typed"),
)
PARTS = {"application": application.PARTS, "iceberg": iceberg.PARTS, "mirror": mirror.PARTS}
CHOICES = sorted([*NAMES, *(f"{name}.{part}" for name in PARTS for part in PARTS[name])])


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(CHOICES)}.")] = None,
    scale: Annotated[float, typer.Option(min=0, help="Multiplies every size.")] = 1,
    repeats: Annotated[int, typer.Option(min=1, help="Runs behind each median.")] = 3,
) -> None:
    """Run the named benchmarks, or all of them."""
    if unknown := set(names or ()) - set(CHOICES):
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(CHOICES)}")
    # As pip does with a wheel. Under PYTHONDONTWRITEBYTECODE, a clone is compiled at every start.
    compileall.compile_dir(Path(rowtailor.__file__).parent, quiet=1)
    parts_by_name: dict[str, set[str]] = {}
    for choice in names or NAMES:
        name, _, part = choice.partition(".")
        parts_by_name.setdefault(name, set()).add(part)
    rows: list[Row] = []
    try:
        for name, parts in parts_by_name.items():
            progress(f"== {name}")
            with tempfile.TemporaryDirectory(prefix="rowtailor-bench-") as directory:
                bench = Bench(Path(directory), scale, repeats, set() if "" in parts else parts)
                rows.extend(import_module(f"benchmarks.{name}").measure(bench))
    finally:
        print_table(rows, None if scale == 1 else f"A trial at {scale:g} of the full sizes.")


typer.run(main)
