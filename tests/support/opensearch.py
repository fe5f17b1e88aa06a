"""A throwaway OpenSearch node on loopback, from conda-forge."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from rowtailor.demo.postgres import HOST, free_port
from rowtailor.programs import install, server_identity
from tests.support.pipeline import wait_until


@contextmanager
def throwaway_opensearch():
    """Gives a client for it."""
    # It needs Java's security manager, which Java 24 has removed.
    prefix = install("opensearch", ["opensearch 2.19.*", "openjdk 21.*"])
    identity = server_identity()
    home = (prefix / "bin" / "opensearch").resolve().parents[1]
    (home / "plugins").mkdir(exist_ok=True)  # Its user may not make this.
    with tempfile.TemporaryDirectory(prefix="rowtailor-opensearch-") as name:
        folder, port = Path(name), free_port()
        (folder / "config").mkdir()
        shutil.copy(home / "config" / "log4j2.properties", folder / "config")
        flags = "-Xms512m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"
        (folder / "config" / "jvm.options").write_text("\n".join(flags))
        (folder / "config" / "opensearch.yml").write_text(f"""
            discovery.type: single-node
            network.host: {HOST}
            http.port: {port}
            transport.port: {free_port()}
            path.data: {folder}/data
            path.logs: {folder}/logs
            cluster.routing.allocation.disk.threshold_enabled: false
        """)
        for each in (folder, *folder.rglob("*")) if identity else ():
            shutil.chown(each, identity["user"])
        variables = {"OPENSEARCH_PATH_CONF": f"{folder}/config", "OPENSEARCH_TMPDIR": name}
        variables["OPENSEARCH_JAVA_HOME"] = str(prefix / "lib" / "jvm")
        command, log = [home / "bin" / "opensearch"], folder / "log.txt"
        with (
            log.open("w") as output,
            subprocess.Popen(
                command,
                env=os.environ | variables,
                cwd=folder,
                stdout=output,
                stderr=output,
                **identity,
            ) as process,
            httpx.Client(base_url=f"http://{HOST}:{port}", timeout=60, trust_env=False) as client,
        ):

            def is_up():
                assert process.poll() is None, log.read_text()[-3000:]
                with suppress(httpx.TransportError):
                    return client.get("/_cluster/health").is_success

            try:
                wait_until(is_up, timeout_s=200, step_s=0.5)
                yield client
            finally:
                process.kill()
