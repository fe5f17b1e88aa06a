"""`rowtailor demo`: changes to a real database, each beside the event that it became."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.highlighter import JSONHighlighter
from rich.padding import Padding
from rich.syntax import Syntax

from rowtailor.demo import shop
from rowtailor.demo.postgres import Postgres, throwaway_postgres
from rowtailor.diagnostics import RowtailorError
from rowtailor.programs import ensure_postgres

_WHAT_NEXT = """\
  rowtailor init               writes a spec for a database of yours
  rowtailor preview shop.yaml  shows a sample event after every step
  rowtailor run shop.yaml      captures it, and resumes where it stopped
  rowtailor status shop.yaml   shows position, lag and retained WAL
  rowtailor reset shop.yaml    drops the slot and the publication again"""


def run_demo() -> None:
    """Events go to standard output, and all else to standard error."""
    story = Console(stderr=True, highlight=False, markup=False)
    data = Console(highlighter=JSONHighlighter(), markup=False, emoji=False, soft_wrap=True)

    def tell(caption: str, code: str = "", language: str = "sql") -> None:
        story.print(f"\n{caption}", style="bold")
        if code:
            syntax = Syntax(code.rstrip(), language, theme="ansi_dark", word_wrap=True)
            story.print(Padding.indent(syntax, 2))

    bin_dir = ensure_postgres()
    story.print("Starting a throwaway PostgreSQL")
    with throwaway_postgres(bin_dir=bin_dir) as server, server.connect() as connection:
        tell("A shop with two orders", shop.TABLE)
        connection.execute(shop.TABLE)
        spec = shop.spec_for(server)
        tell("The spec blanks cards, leaves out drafts and renames a field", spec, "yaml")
        with _pipeline(server, spec) as next_event:
            tell("`rowtailor run shop.yaml` begins with a snapshot of what is there")
            with story.status("Starting the pipeline"):
                snapshot = next_event()
            data.print(snapshot)
            for change in shop.CHANGES:
                tell(change.caption, change.sql)
                connection.execute(change.sql)
                data.print(next_event())
    tell("The database is stopped and removed. What to try next:")
    story.print(_WHAT_NEXT)


@contextmanager
def _pipeline(server: Postgres, spec: str) -> Iterator[Callable[[], str]]:
    """Run the real command, and yield a function that waits for its next event."""
    path, log = server.directory / "shop.yaml", server.directory / "pipeline.log"
    path.write_text(spec)
    # The pipeline is killed and cannot clean up, so its files go in the server's temporary folder.
    variables = {shop.PASSWORD_VARIABLE: server.password, "TMPDIR": str(server.directory)}
    with (
        log.open("w") as errors,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "rowtailor.cli", "run", path],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):

        def next_event() -> str:
            if process.stdout and (line := process.stdout.readline()):
                return line.rstrip()
            raise RowtailorError(f"The demo's pipeline stopped:\n{log.read_text().rstrip()}")

        try:
            yield next_event
        finally:
            process.kill()
