"""`rowtailor dead-letters`."""

from typing import Annotated, Any

import msgspec
import typer

from rowtailor.cli.arguments import AsJson, Env, Sink, SpecFile, StateDir, load_deployment
from rowtailor.diagnostics import to_count
from rowtailor.events.jsontext import ENCODER
from rowtailor.runtime.dead_letters.commands import (
    discard_dead_letters,
    find_dead_letter,
    list_dead_letters,
    replay_dead_letters,
)
from rowtailor.runtime.dead_letters.record import DeadLetter

dead_letters = typer.Typer(
    name="dead-letters",
    help="List, show, replay and discard the events that were set aside."
    "\n\nExample: rowtailor dead-letters list shop.yaml",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
)

Ids = Annotated[list[str] | None, typer.Argument(metavar="ID", help="As `list` prints them.")]

_SUMMARY = ("id", "at", "state", "cause", "table", "place", "reason", "fix")


@dead_letters.command("list")
def list_(
    spec_file: SpecFile,
    sink: Sink = None,
    state_dir: StateDir = None,
    as_json: AsJson = False,
    env: Env = None,
) -> None:
    """List the dead letters with their reasons, oldest first.

    Example: rowtailor dead-letters list shop.yaml
    """
    letters = list_dead_letters(load_deployment(spec_file, env).narrowed_to(sink), state_dir)
    if as_json:
        _print_json({"dead_letters": [_summary_of(letter) for letter in letters]})
        return
    total = 0
    for letter in letters:
        total += 1
        reason = (f"For {letter.sink}: " if letter.sink else "") + letter.reason.partition("\n")[0]
        typer.echo(f"{letter.id}  {letter.at:%Y-%m-%dT%H:%M:%SZ}  {letter.state:<10}  {reason}")
    typer.echo(f"{_counted(total)}.", err=True)


@dead_letters.command()
def show(
    spec_file: SpecFile,
    letter_id: Annotated[str, typer.Argument(metavar="ID", help="As `list` prints it.")],
    state_dir: StateDir = None,
    env: Env = None,
) -> None:
    """Print one dead letter with its event, as JSON.

    Example: rowtailor dead-letters show shop.yaml 3f9c2a71d04be815
    """
    letter = find_dead_letter(load_deployment(spec_file, env), state_dir, letter_id)
    parts = ("destination", "op", "key", "value", "headers")
    event = letter.event and {name: getattr(letter.event, name) for name in parts}
    record = None if letter.record is None else letter.record.decode(errors="backslashreplace")
    _print_json(_summary_of(letter) | {"event": event, "record": record})


@dead_letters.command()
def replay(
    spec_file: SpecFile,
    ids: Ids = None,
    sink: Sink = None,
    state_dir: StateDir = None,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long a running pipeline may take.")
    ] = 60,
    env: Env = None,
) -> None:
    """Shape and deliver these dead letters, or all. One whose row has changed since is not sent.

    Example: rowtailor dead-letters replay shop.yaml
    """
    spec = load_deployment(spec_file, env).narrowed_to(sink)
    outcome = replay_dead_letters(spec, state_dir, ids or None, wait_s=wait)
    lines = [f"{each.id} still fails: {each.reason}" for each in outcome.failed]
    lines.append(f"Replayed {_counted(len(outcome.delivered))}.")
    if outcome.superseded:
        lines.append(f"Left out {len(outcome.superseded):,}, superseded by a newer change.")
    if outcome.failed:
        lines.append(
            f"{len(outcome.failed):,} failed again. A running pipeline replays by the spec that"
            " it started with, and a letter without an event can only be discarded."
        )
    if outcome.queued:
        lines.append(f"{len(outcome.queued):,} are queued, until the pipeline comes to them.")
    typer.echo("\n".join(lines), err=True)
    if outcome.failed or outcome.queued:
        raise typer.Exit(1)


@dead_letters.command()
def discard(
    spec_file: SpecFile,
    ids: Ids = None,
    sink: Sink = None,
    every: Annotated[bool, typer.Option("--all", help="Discard every dead letter.")] = False,
    superseded: Annotated[
        bool, typer.Option("--superseded", help="Discard those whose rows have changed since.")
    ] = False,
    state_dir: StateDir = None,
    env: Env = None,
) -> None:
    """Remove dead letters for good.

    Example: rowtailor dead-letters discard shop.yaml --superseded
    """
    if bool(ids) + every + superseded != 1:
        raise typer.BadParameter("give ids, --superseded or --all")

    spec = load_deployment(spec_file, env).narrowed_to(sink)
    if superseded:
        ids = [each.id for each in list_dead_letters(spec, state_dir) if each.state == "superseded"]
    discarded = discard_dead_letters(spec, state_dir, None if every else ids)
    typer.echo(f"Discarded {_counted(discarded)}.", err=True)


def _summary_of(letter: DeadLetter) -> dict[str, Any]:
    names = (*_SUMMARY, "sink") if letter.sink else _SUMMARY
    return {name: getattr(letter, name) for name in names}


def _counted(letters: int) -> str:
    return to_count(letters, "dead letter")


def _print_json(content: object) -> None:
    typer.echo(msgspec.json.format(ENCODER.encode(content)))
