"""`rowtailor apply`."""

import gc
import os
import sys
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Annotated, Literal, cast

import typer

from rowtailor.cli.arguments import Env, Sink, SpecFile
from rowtailor.cli.progress import log_passed_over
from rowtailor.connectors.stdout import StdoutSink
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.passed_over import PassedOver
from rowtailor.formats.saved.files import list_files, open_saved
from rowtailor.runtime.apply import apply_spec
from rowtailor.spec.load import load_spec


def apply(
    spec_file: SpecFile,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE",
            help="Saved events, or folders of them. Default, or -: standard input.",
        ),
    ] = None,
    format_: Annotated[
        Literal["auto", "values", "records", "console", "avro"] | None,
        typer.Option("--format", help="Settles a layout that is ambiguous."),
    ] = None,
    schemas_file: Annotated[
        Path | None,
        typer.Option(
            "--schemas",
            metavar="FILE",
            help="What `discover` printed, for events without a schema.",
        ),
    ] = None,
    sink_name: Sink = None,
    env: Env = None,
) -> None:
    """Shape saved events, and print them.

    Example: rowtailor apply shop.yaml events.jsonl
    """
    if spec_file.is_dir() or spec_file.suffix in (".jsonl", ".ndjson", ".gz"):
        raise typer.BadParameter(
            f"{spec_file} looks like saved events. Give a spec first: a YAML file that says only"
            " `name: shop` prints them unchanged."
        )
    spec = load_spec(spec_file, env=env).for_one_sink(sink_name)
    passed_over = PassedOver()
    paths = list_files(files or [Path("-")], passed_over)
    if own := next(filter(_is_standard_output, paths), None):
        raise RowtailorError(
            f"{own} is both read and written, which would never end.",
            "Send the output to a file that is not among the input.",
        )
    standard_input = ("<stdin>", cast(BufferedIOBase, sys.stdin.buffer))
    streams = (
        standard_input if str(path) == "-" else (str(path), open_saved(path)) for path in paths
    )
    sink = StdoutSink(spec.sink.schemas)
    gc.set_threshold(100_000)  # Batches hold no cycles, so frequent collections would find nothing.
    try:
        for batch in apply_spec(spec, streams, format_, schemas_file, passed_over, paths):
            sink.write(batch)
    finally:
        log_passed_over(passed_over)


def _is_standard_output(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    return False
