"""A throwaway S3 server on loopback: MinIO, from conda-forge."""

import os
import secrets
import socket
import subprocess
from contextlib import contextmanager

from pyarrow import fs

from rowtailor.demo.postgres import HOST, free_port
from rowtailor.programs import install
from tests.support.pipeline import wait_until


class S3Server:
    def __init__(self, folder):
        self._folder, self.port, self.secret = folder, free_port(), secrets.token_hex(12)
        self.options = {
            "endpoint": f"http://{HOST}:{self.port}",
            "access_key": "tester",
            "secret_key": self.secret,
        }
        self.files = fs.S3FileSystem(
            access_key="tester",
            secret_key=self.secret,
            endpoint_override=self.options["endpoint"],
            region="us-east-1",
            allow_bucket_creation=True,
        )

    def start(self):
        settings = {"ROOT_USER": "tester", "ROOT_PASSWORD": self.secret}
        settings |= {"UPDATE": "off", "BROWSER": "off"}
        program = install("minio", ["minio-server"]) / "bin" / "minio"
        self._process = subprocess.Popen(
            [program, "server", "--quiet", "--address", f"{HOST}:{self.port}", self._folder],
            env=os.environ | {f"MINIO_{name}": value for name, value in settings.items()},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_until(self._is_ready, step_s=0.1)

    def _is_ready(self):
        with socket.socket() as probe:
            if probe.connect_ex((HOST, self.port)):
                return False
        try:
            self.files.create_dir("lake")
        except OSError:
            return False
        return True

    def stop(self):
        self._process.kill()
        self._process.wait()


@contextmanager
def throwaway_s3(folder):
    """It has the bucket `lake`."""
    server = S3Server(folder)
    server.start()
    try:
        yield server
    finally:
        server.stop()
