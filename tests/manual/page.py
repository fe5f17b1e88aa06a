"""A page of the manual, followed as its reader would: in an empty folder, with a shell.

An example is a line of an `sh` block, or any other fenced block but a diagram.
"""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from textwrap import dedent

from tests.support.pipeline import ROWTAILOR, wait_until

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("examples/*.md"), *ROOT.glob("docs/*.md")])
FOLLOWED = set()
"""The pages that have a test."""

NOT_RUN = {
    "make test": "It is what runs these tests.",
    "make bench": "It takes an hour, and a machine that does nothing else.",
    ".venv/bin/python -m tests.compatibility.record": "It rewrites the checkout's samples.",
    "python -m tests.chaos ": "Its 200 kills take too long. tests/chaos has a short run.",
    "useradd ": "It changes the machine.",
    "systemctl ": "It changes the machine, which must run systemd.",
    "journalctl ": "It needs that service.",
    "docker build ": "It needs a Docker engine.",
    "kubectl ": "It needs a cluster.",
}
"""By how their lines start."""

_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
_VARYING = re.compile(r"\b[0-9A-F]+/[0-9A-F]+\b(?: \(\d+\))?|\b[\d.]+ (?:bytes?|[kMG]B)\b")


@dataclass
class Example:
    language: str
    text: str


def examples_in(path):
    for _, language, text in _BLOCK.findall(path.read_text("utf-8")):
        parts = dedent(text).splitlines() if language == "sh" else [dedent(text)]
        for part in parts:
            is_diagram = not language and "─" in part
            if part.strip() and not (is_diagram or part.startswith(tuple(NOT_RUN))):
                yield Example(language, part)


def follows(name):
    """Marks a page's test, which gets it as `page` and fails if it leaves an example out."""
    FOLLOWED.add(ROOT / name)

    def decorate(test):
        @wraps(test)
        def whole(page, **fixtures):
            test(page, **fixtures)
            assert page.left == [], f"No test runs these examples of {name}."

        whole.page = ROOT / name
        return whole

    return decorate


def assert_shows(shown, printed):
    """A line of dots stands for any lines. Log positions and sizes may differ."""
    shown, printed = (_VARYING.sub("N", text).rstrip() for text in (shown, printed))
    pattern = "(?:.*\n)*".join(map(re.escape, re.split(r"(?m)^\.\.\.\n", shown)))
    assert re.fullmatch(pattern, printed), f"The page shows:\n{shown}\nIt printed:\n{printed}"


def to_events(printed):
    return [json.loads(line) for line in printed.splitlines()]


class Page:
    def __init__(self, path, scratch):
        self.left = list(examples_in(path))
        self.folder = scratch / "home"
        self.folder.mkdir()
        self.stand_ins = {}
        """What replaces the page's made-up hosts, ports and paths: the test's own."""
        # NiceGUI takes any process with that variable for one of its own tests.
        self.variables = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
        self.put_on_path(Path(ROWTAILOR).parent)
        self._exports, self._log = scratch / "exports", scratch / "log.txt"

    def put_on_path(self, folder):
        self.variables["PATH"] = f"{folder}{os.pathsep}{self.variables['PATH']}"

    def take(self, language, words=""):
        """The next example that has these words, which is now the caller's to run."""
        found = [each for each in self.left if each.language == language and words in each.text]
        assert found, f"The page has no more {language} with {words!r}."
        self.left.remove(found[0])
        text = found[0].text
        for made_up, real in self.stand_ins.items():
            text = text.replace(made_up, str(real))
        return text

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, "utf-8")

    def read(self, name):
        return (self.folder / name).read_text("utf-8")

    def run(self, words, **options):
        """Run the page's next shell line that has these words."""
        return self.shell(self.take("sh", words), **options)

    def shell(self, line, status=0, typed=""):
        """Run any line. Its variables and functions last, as in a terminal."""
        command = self._to_command(f"{line}\nenv -0 > {self._exports}")
        done = subprocess.run(**command, input=typed, capture_output=True, text=True, timeout=240)
        assert done.returncode == status, f"{line}\n{done.stdout}{done.stderr}"
        if status == 0:
            exports = self._exports.read_text().split("\0")[:-1]
            self.variables = dict(each.split("=", 1) for each in exports)
        return done

    def catch_up(self, spec="shop.yaml"):
        """Run a spec until it has caught up, and give the events that it printed."""
        return to_events(self.shell(f"rowtailor run {spec} --until-caught-up").stdout)

    def run_console(self, words):
        """Run a block's `$ command`, and compare what it prints with the rest of the block."""
        command, _, shown = self.take("console", words).partition("\n")
        assert_shows(shown, self.shell(command.removeprefix("$ ")).stdout)

    @contextmanager
    def running(self, line):
        """Keep a command going, and give a function that waits for it to print a pattern."""

        def wait_for(pattern):
            def search():
                assert process.poll() is None, self._log.read_text()
                return re.search(pattern, self._log.read_text())

            return wait_until(search, 180, 0.05)

        with self._log.open("w") as log:
            command = self._to_command(f"exec {line}")
            process = subprocess.Popen(**command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            yield wait_for
        finally:
            process.terminate()
            process.wait()
        assert process.returncode == 0, self._log.read_text()

    def _to_command(self, script):
        shell = ["bash", "-a", "-e", "-o", "pipefail", "-c", script]
        return {"args": shell, "cwd": self.folder, "env": self.variables}
