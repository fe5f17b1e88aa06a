"""The jars of Java steps and connectors. Each is a local file, or Maven fetches it once."""

import logging
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rowtailor.diagnostics import RowtailorError
from rowtailor.programs import cache_dir

log = logging.getLogger(__name__)

# Later versions insist on a jar's parent POM, and that of debezium-scripting is not published.
_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:2.8"
_POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>rowtailor</groupId><artifactId>connector</artifactId><version>1</version>
<dependencies>{}</dependencies></project>"""
_DEPENDENCY = """<dependency>
<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"""


def to_jar_file(jar: str | Path) -> Path:
    """Find a jar by its path, or by its `group:artifact:version`."""
    if isinstance(jar, Path):
        if not jar.is_file():
            fix = "Give the path of a jar, or Maven's group:artifact:version."
            raise RowtailorError(f"There is no jar at {jar}.", fix)
        return jar
    cached = cache_dir() / "jars" / f"{jar.replace(':', '/')}.jar"
    if not cached.exists():
        with _fetching(jar, cached) as draft:
            _run_maven(draft, "copy", f"-Dartifact={jar}")
            next(draft.glob("jars/*.jar")).rename(cached)
    return cached


def to_jar_files(coordinates: Sequence[str]) -> list[Path]:
    """Fetch these jars with their dependencies."""
    cached = cache_dir() / "jars" / "with-dependencies" / "+".join(coordinates).replace(":", "_")
    if coordinates and not cached.exists():
        with _fetching(" and ".join(coordinates), cached) as draft:
            listed = "".join(_DEPENDENCY.format(*each.split(":")) for each in coordinates)
            (draft / "pom.xml").write_text(_POM.format(listed))
            _run_maven(draft, "copy-dependencies", "-DincludeScope=runtime")
            if not cached.exists():  # Another process may have been quicker.
                (draft / "jars").rename(cached)
    return sorted(cached.glob("*.jar"))


def _run_maven(folder: Path, goal: str, option: str) -> None:
    arguments = [f"{_PLUGIN}:{goal}", option, f"-DoutputDirectory={folder / 'jars'}"]
    command = ["mvn", "--batch-mode", "--quiet", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)


@contextmanager
def _fetching(coordinates: str, target: Path) -> Iterator[Path]:
    """Give a temporary folder beside the target, and explain Maven's failures."""
    log.info("Fetching %s with Maven (only this once).", coordinates)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as draft:
            yield Path(draft)
    except subprocess.CalledProcessError as error:
        cause = re.search(r"ERROR\S* (?:.*standalone-pom: )?(.*)", error.stdout)
        raise RowtailorError(
            f"Maven cannot fetch {coordinates}: {cause[1] if cause else error.stderr.strip()}",
            "Check the coordinates and Maven's settings, or list the jar's file instead.",
        ) from error
    except OSError as error:
        raise RowtailorError(
            f"Cannot fetch {coordinates}: {error.filename}: {error.strerror}.",
            "Put Maven's `mvn` on PATH, and point ROWTAILOR_CACHE_DIR at a writable folder.",
        ) from error
