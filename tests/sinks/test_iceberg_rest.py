"""Iceberg through a REST catalog and S3, both of them SeaweedFS."""

import json
import socket
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest
from pyiceberg.catalog.rest import RestCatalog

from rowtailor.connectors.iceberg import catalog as catalogs
from rowtailor.demo.postgres import HOST, free_port
from rowtailor.diagnostics import Outage, SpecError
from rowtailor.programs import install
from rowtailor.spec.load import validate_spec
from rowtailor.testing.contract import Delivering
from tests.support.pipeline import wait_until

KEY, SECRET = "tester", "only-for-this-test"
_SERVICES = ("master", "volume", "filer", "s3")


@contextmanager
def seaweedfs(folder):
    weed = install("seaweedfs", ["seaweedfs 4.*"]) / "bin" / "weed"
    ports = {f"{each}.port{kind}": free_port() for each in _SERVICES for kind in ("", ".grpc")}
    ports["s3.port.iceberg"] = free_port()
    login = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    identities = [login | {"actions": ["Admin"]}, {"name": "anonymous", "actions": ["Admin"]}]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    command = [weed, "server", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"]
    command += ["-s3", f"-s3.ip.bind={HOST}", "-s3.config=s3.json", "-dir=.", "-volume.max=20"]
    command += ["-master.volumeSizeLimitMB=16", *(f"-{n}={port}" for n, port in ports.items())]
    s3, catalog = (f"http://{HOST}:{ports[name]}" for name in ("s3.port", "s3.port.iceberg"))

    def has_bucket():
        with suppress(httpx.TransportError):
            return httpx.put(f"{s3}/buckets", json={"name": "warehouse"}).is_success

    with (
        (folder / "log.txt").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(has_bucket, step_s=0.5)
            yield s3, catalog
        finally:
            process.kill()


@pytest.mark.proof
def test_tables_are_kept_in_a_rest_catalog(tmp_path):
    with seaweedfs(tmp_path) as (endpoint, uri):
        catalog = {"uri": uri, "warehouse": "s3://warehouse/"}
        s3 = {"endpoint": endpoint, "access_key": KEY, "secret_key": SECRET}
        pipeline = Delivering({"type": "iceberg", "catalog": catalog, "s3": s3})
        narrow, wide = pipeline.table(), pipeline.table(columns=("id", "label", "colour"))
        pipeline.write([narrow.insert(1, "a"), narrow.insert(2, "b"), narrow.insert(3, "c")])
        pipeline.write([wide.update(1, "d", "red"), *wide.delete(2)])
        login = {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET, "s3.region": "us-east-1"}
        reader = RestCatalog("reader", **catalog, **login, **{"s3.endpoint": endpoint})
        rows = reader.load_table("public.items").scan().to_arrow().sort_by("id").to_pylist()
        assert rows == [wide.row(1, "d", "red"), wide.row(3, "c", None)]
    with pytest.raises(Outage, match="is away"):
        pipeline.write([narrow.insert(4, "e")])


@pytest.mark.parametrize("login", [{}, {"credential": f"{KEY}:{SECRET}"}])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_silent_catalog_is_an_outage_and_no_proxy_sees_its_login(monkeypatch, login):
    monkeypatch.setattr(catalogs, "TIMEOUT_S", 0.1)
    with socket.create_server((HOST, 0)) as silent, socket.create_server((HOST, 0)) as proxy:
        monkeypatch.setenv("http_proxy", f"http://{HOST}:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "example.invalid")
        catalog = {"uri": f"http://{HOST}:{silent.getsockname()[1]}", **login}
        pipeline = Delivering({"type": "iceberg", "catalog": catalog})
        with pytest.raises(Outage, match="ReadTimeout"):
            pipeline.write([pipeline.table().insert(1, "a")])
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_a_login_in_the_address_is_refused_and_not_shown():
    sink = {"type": "iceberg", "catalog": {"uri": f"https://{KEY}:{SECRET}@catalog"}}
    with pytest.raises(SpecError, match="takes no login") as failure:
        validate_spec({"name": "shop", "sink": sink})
    assert SECRET not in str(failure.value)
