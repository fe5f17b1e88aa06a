"""Jars from Maven, for the tests and the benchmarks."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

from rowtailor.programs import cache_dir

_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:2.8:copy-dependencies"
_POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>rowtailor</groupId><artifactId>peer</artifactId><version>1</version>
<dependencies>{}</dependencies></project>"""
_DEPENDENCY = """<dependency>
<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"""


def maven_jars(*artifacts):
    """The cached jars of each `group:artifact:version`, and of all that they depend on."""
    folder = cache_dir() / "peers" / hashlib.sha256(repr(artifacts).encode()).hexdigest()[:16]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
                dependencies = "".join(_DEPENDENCY.format(*each.split(":")) for each in artifacts)
                Path(draft, "pom.xml").write_text(_POM.format(dependencies))
                command = ["mvn", "--batch-mode", "--quiet", _COPY_JARS, "-DoutputDirectory=jars"]
                subprocess.run(command, cwd=draft, check=True)
                Path(draft, "jars").rename(folder)
    return sorted(folder.glob("*.jar"))
