"""Timing whole processes, and checking what they wrote."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from statistics import median

ROWTAILOR = Path(sys.executable).with_name("rowtailor")
_STOPWATCH = [sys.executable, "-I", "-S", str(Path(__file__).with_name("stopwatch.py"))]
_PATIENCE_S = 900

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_mib: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_mib:.0f} MiB"


@dataclass(frozen=True)
class Bench:
    """What a benchmark is given. `directory` is its own, and is removed afterwards."""

    directory: Path
    scale: float
    repeats: int
    parts: Collection[str] = ()
    """The parts that were named, as in `application.mirror`. Empty means all of them."""

    def wants(self, part: str) -> bool:
        return not self.parts or part in self.parts

    def size(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def race(self, **contenders: Callable[[int], Usage]) -> list[Usage]:
        """Each contender's medians."""
        return [
            Usage(median(run.seconds for run in runs), median(run.peak_mib for run in runs))
            for runs in self.laps(**contenders)
        ]

    def laps(self, **contenders: Callable[[int], Usage]) -> list[list[Usage]]:
        """Each contender's runs. It is called once a lap, with the lap's number."""
        laps: dict[str, list[Usage]] = {name: [] for name in contenders}
        for lap in range(self.repeats):
            # Taking turns to go first evens out warm caches and a machine's slow spells.
            for name in reversed(contenders) if lap % 2 else contenders:
                laps[name].append(contenders[name](lap))
                progress(f"  {name}: {laps[name][-1]}")
        return list(laps.values())


def timed(command: Command, stdout: Path = Path(os.devnull)) -> Usage:
    """Run a command from start to exit. A failure ends the benchmarks."""
    words = list(map(str, command))
    with tempfile.NamedTemporaryFile("r") as report, stdout.open("wb") as output:
        done = subprocess.run(
            [*_STOPWATCH, report.name, *words], stdout=output, stderr=subprocess.PIPE, text=True
        )
        if done.returncode:
            sys.exit(f"{shlex.join(words)} failed:\n{done.stderr[-4000:]}")
        seconds, peak_kib = map(float, report.read().split())
    return Usage(seconds, peak_kib / 1024)


@contextmanager
def running(command: Command) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command that never ends by itself. If the block fails, its output is shown."""
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        except SystemExit:
            log.seek(0)
            progress(log.read()[-4000:].decode(errors="replace"))
            raise
        finally:
            process.terminate()


def wait_for(
    is_done: Callable[[], object],
    what: str,
    process: subprocess.Popen[bytes] | None = None,
    every_s: float = 0.02,
) -> None:
    """Poll until `is_done`. The benchmarks end if that takes too long, or `process` exits."""
    deadline = time.monotonic() + _PATIENCE_S
    while not is_done():
        if process and process.poll() is not None:
            sys.exit(f"{process.args[0]} exited before {what}.")
        if time.monotonic() > deadline:
            sys.exit(f"Waited {_PATIENCE_S} s for {what}.")
        time.sleep(every_s)


def peak_mib_of(pid: int) -> float:
    """The peak resident size of a process that is still running."""
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024


def progress(message: str) -> None:
    print(message, file=sys.stderr)


def expect_lines(path: Path, count: int) -> None:
    with path.open("rb") as lines:
        found = sum(1 for _ in lines)
    if found != count:
        sys.exit(f"{path.name} has {found:,} lines, and should have {count:,}.")


def expect_same_json_lines(ours: Path, peers: Path) -> None:
    with ours.open() as our_lines, peers.open() as peer_lines:
        for number, (mine, theirs) in enumerate(zip_longest(our_lines, peer_lines), 1):
            if mine != theirs and not (mine and theirs and json.loads(mine) == json.loads(theirs)):
                sys.exit(f"Line {number} differs.\nOurs: {mine}\nPeer: {theirs}")
