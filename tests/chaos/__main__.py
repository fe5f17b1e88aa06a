"""python -m tests.chaos [--kills N] [--seed N] [--source NAME] [--engine native|debezium]"""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Literal

import typer

from tests.chaos.mysql_storm import run_mysql_storm
from tests.chaos.storm import run_storm


def main(
    kills: Annotated[int, typer.Option(min=1)] = 200,
    seed: Annotated[int, typer.Option(help="Picks the transactions, kills and shape.")] = 1,
    source: Literal["postgres", "mysql", "mariadb"] = "postgres",
    engine: Literal["native", "debezium"] = "native",
) -> None:
    """Mirror a random workload through kills, failovers and restores."""
    folder = Path(tempfile.mkdtemp(prefix="rowtailor-chaos-"))
    try:
        if source == "postgres":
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
