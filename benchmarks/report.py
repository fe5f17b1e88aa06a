"""The table of results, and the kinds of row in it."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.harness import Usage

MOST_MIB = 150


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    peer: str
    ratio: str
    target: str
    is_met: bool


def speed_row(work: str, ours: Usage, peer_name: str, peer: Usage, at_least: float = 0) -> Row:
    """How many times as fast as the peer we are. Without `at_least`, it has no target."""
    ratio = peer.seconds / ours.seconds
    cells = (str(ours), f"{peer_name}: {peer}", f"{ratio:.2f}x")
    return Row(work, *cells, f">= {at_least:g}x" if at_least else "", ratio >= at_least)


def peak_row(work: str, ours: Usage, most_mib: int = MOST_MIB) -> Row:
    """Our peak memory. The default limit is that of every run of the native engine."""
    cells = (f"{ours.peak_mib:.0f} MiB", "", "", f"< {most_mib} MiB")
    return Row(f"peak memory, {work}", *cells, ours.peak_mib < most_mib)


def memory_row(work: str, ours: Usage, peer_name: str, peer: Usage, at_most: float) -> Row:
    """How many times the peer's memory we take."""
    ratio = ours.peak_mib / peer.peak_mib
    figures = (f"{ours.peak_mib:.0f} MiB", f"{peer_name}: {peer.peak_mib:.0f} MiB")
    return Row(work, *figures, f"{ratio:.2f}x", f"<= {at_most:g}x", ratio <= at_most)


def print_table(rows: Iterable[Row], caption: str | None) -> None:
    headings = ("Work", "Rowtailor", "Peer", "Ratio", "Target", "Met")
    table = Table(*headings, box=box.MARKDOWN, caption=caption)
    for row in rows:
        table.add_row(*astuple(row)[:-1], "yes" if row.is_met else "NO")
    # Unwrapped, so that it can be pasted into the docs.
    Console(width=240, markup=False).print(table)
