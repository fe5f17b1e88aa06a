"""python -m tests.chaos [--kills N] [--seed N] [--source NAME] [--sink NAME] [--engine NAME]"""

import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from tests.chaos.mysql_storm import run_mysql_storm
from tests.chaos.sink_storm import SinkStorm, sink_named
from tests.chaos.storm import run_storm


def main(
    kills: Annotated[int, typer.Option(min=1)] = 200,
    seed: Annotated[int, typer.Option(help="Picks the transactions, kills and shape.")] = 1,
    source: Literal["postgres", "mysql", "mariadb"] = "postgres",
    sink: Annotated[
        Literal["table", "iceberg", "parquet", "opensearch"],
        typer.Option(help="Any other than `table` is fed beside the mirror, from PostgreSQL."),
    ] = "table",
    engine: Literal["native", "debezium"] = "native",
) -> None:
    """Mirror a random workload through kills, failovers and restores."""
    if sink != "table" and source != "postgres":
        raise typer.BadParameter("--sink needs --source postgres.")
    folder = Path(tempfile.mkdtemp(prefix="rowtailor-chaos-"))
    try:
        if sink != "table":
            with sink_named(sink, folder) as other:
                kind = partial(SinkStorm, other=other)
                storm = run_storm(
                    folder, kills=kills, seed=seed, engine=engine, say=typer.echo, kind=kind
                )
        elif source == "postgres":
            storm = run_storm(folder, kills=kills, seed=seed, engine=engine, say=typer.echo)
        else:
            version = "9" if source == "mysql" else source
            storm = run_mysql_storm(folder, kills=kills, seed=seed, version=version, say=typer.echo)
    except AssertionError as failure:
        typer.echo(
            f"{failure}\nSeed {seed} failed. The spec and the log are in {folder}.", err=True
        )
        raise typer.Exit(1) from None
    shutil.rmtree(folder)
    victims = storm.victims
    killed = ", ".join(f"the {victim} {count} times" for victim, count in victims.most_common())
    typer.echo(f"Killed {killed}. The mirror equals the source.")


typer.run(main)
