"""A Kafka Connect worker with Debezium's PostgreSQL connector, from their jars, on loopback."""

import json
import os
import subprocess
from contextlib import contextmanager

import javaproperties

from tests.support.jdk import ensure_jdk
from tests.support.maven import maven_jars

ARTIFACTS = (
    "org.apache.kafka:connect-runtime:4.4.0",
    "io.debezium:debezium-connector-postgres:3.7.1.Final",
)
_WORKER = {
    "listeners": "http://127.0.0.1:0",
    # The default also scans every jar for plug-ins, which takes seconds.
    "plugin.discovery": "service_load",
    "key.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "offset.flush.interval.ms": "1000",
    "config.providers": "env",
    "config.providers.env.class": "org.apache.kafka.common.config.provider.EnvVarConfigProvider",
}


class Connect:
    """Runs one connector at a time. Its offsets stay in the folder, as they would in a cluster."""

    def __init__(self, folder, kafka, artifacts=ARTIFACTS, jvm_flags=("-Xmx600m",), settings=()):
        self.folder = folder
        class_path = os.pathsep.join(map(str, maven_jars(*artifacts)))
        self._java = [ensure_jdk() / "bin" / "java", *jvm_flags, "-cp", class_path]
        own = {
            "bootstrap.servers": kafka.address,
            "offset.storage.file.filename": str(folder / "offsets"),
        }
        self._worker = folder / "worker.properties"
        self._worker.write_text(javaproperties.dumps(_WORKER | own | dict(settings)))

    @property
    def log(self):
        return (self.folder / "connect.log").read_text()

    @contextmanager
    def running(self, connector):
        """`connector` is what Connect's REST API takes. The worker is stopped in good order."""
        file = self.folder / "connector.json"
        file.write_text(json.dumps(connector))
        command = [
            *self._java,
            "org.apache.kafka.connect.cli.ConnectStandalone",
            self._worker,
            file,
        ]
        with (self.folder / "connect.log").open("a") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            yield process
            process.terminate()
            process.wait(90)
        finally:
            process.kill()
            process.wait()
