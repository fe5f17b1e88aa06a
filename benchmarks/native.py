"""How soon the native engine delivers after its own start."""

import time
from collections.abc import Iterator
from statistics import median

from benchmarks.harness import ROWTAILOR, Bench, running, wait_for
from benchmarks.orders import Shop, empty_shop, write_spec
from benchmarks.report import Row


def measure(bench: Bench) -> Iterator[Row]:
    with empty_shop(bench) as shop:
        shop.load(1)
        start_s = median(
            _first_event_s(shop, f"start{lap}") for lap in range(2 * bench.repeats + 1)
        )
    yield Row("start to first event", f"{start_s:.2f} s", "", "", "< 1 s", start_s < 1)


def _first_event_s(shop: Shop, name: str) -> float:
    """A new pipeline: the checks, its publication and slot, and the first row of its snapshot."""
    output = shop.directory / name / "orders.jsonl"
    output.parent.mkdir()
    output.touch()
    sections = {"environment": name, "sink": {"type": "file", "path": output.name}}
    spec = write_spec(output.with_name("spec.yaml"), source=shop.source, **sections)
    began = time.monotonic()
    with running([ROWTAILOR, "run", spec]) as process:
        wait_for(lambda: output.stat().st_size, "the first event", process, every_s=0.001)
        return time.monotonic() - began
