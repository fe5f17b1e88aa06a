"""A throwaway MongoDB server on loopback. Import the fixtures `mongodb` and `mongodb_database`."""

import itertools
import secrets
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from pymongo import MongoClient

from rowtailor.demo.postgres import HOST, free_port
from rowtailor.programs import install
from tests.support.certificates import write_certificates
from tests.support.pipeline import wait_until

_numbers = itertools.count(1)


@dataclass
class MongoDb:
    """Takes connections with TLS and without. `user` may do anything."""

    bin_dir: Path
    directory: Path
    replica_set: str | None
    settings: dict
    host: str = HOST
    port: int = field(default_factory=free_port)
    user: str = "tester"
    password: str = field(default_factory=lambda: "pw" + secrets.token_hex(12), repr=False)
    client: MongoClient | None = None
    _process: subprocess.Popen | None = None

    def start_empty(self, members_key):
        (self.directory / "data").mkdir()
        write_certificates(self.directory)
        pair = "".join((self.directory / f"server.{part}").read_text() for part in ("crt", "key"))
        for name, text in {"server.pem": pair, "members.key": members_key}.items():
            (self.directory / name).touch(mode=0o600)
            (self.directory / name).write_text(text)
        self._spawn()

    def initialize(self, others=()):
        for other in others:
            with other._connect() as client:
                client.admin.command("ping")
        # Until it has a user, the server lets loopback in without one.
        with self._connect() as client:
            if self.replica_set:
                # Only this one may be elected at first, since it is to get the user.
                members = [
                    {"_id": number, "host": f"{each.host}:{each.port}", "priority": int(not number)}
                    for number, each in enumerate((self, *others))
                ]
                settings = {"electionTimeoutMillis": 2000, "heartbeatIntervalMillis": 200}
                config = {"_id": "rs0", "members": members} | (
                    {"settings": settings} if others else {}
                )
                client.admin.command("replSetInitiate", config)
            self._wait_for_primary(client)
            client.admin.command("createUser", self.user, pwd=self.password, roles=["root"])
        self.client = self._connect(username=self.user, password=self.password)

    def start(self):
        self._spawn()
        self.client.close()
        self.client = self._connect(username=self.user, password=self.password)
        self._wait_for_primary(self.client)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    @property
    def is_running(self):
        return self._process.poll() is None

    def _connect(self, **login):
        patience = {"serverSelectionTimeoutMS": 120_000}
        return MongoClient(self.host, self.port, directConnection=True, **patience, **login)

    def _wait_for_primary(self, client):
        wait_until(lambda: client.admin.command("hello")["isWritablePrimary"], 120, 0.1)

    def _spawn(self):
        settings = {
            "bind_ip": self.host,
            "port": self.port,
            "dbpath": "data",
            "logpath": "server.log",
            "wiredTigerCacheSizeGB": 0.25,
            "setParameter": "diagnosticDataCollectionEnabled=false",
            "tlsMode": "allowTLS",
            "tlsCertificateKeyFile": "server.pem",
            "tlsCAFile": "ca.pem",
        }
        if self.replica_set:
            settings |= {"replSet": self.replica_set, "keyFile": "members.key", "oplogSize": 990}
        settings |= self.settings
        arguments = [f"--{name}={value}" for name, value in settings.items()]
        command = [self.bin_dir / "mongod", "--auth", "--nounixsocket", *arguments]
        self._process = subprocess.Popen(command, cwd=self.directory, stdin=subprocess.DEVNULL)


@dataclass
class MongoDbDatabase:
    server: MongoDb
    name: str

    @property
    def source(self):
        """The spec's `source`, less its tables."""
        server = self.server
        login = {"user": server.user, "password": server.password, "database": self.name}
        return {"type": "mongodb", "host": server.host, "port": server.port, **login}

    @property
    def db(self):
        return self.server.client[self.name]


@contextmanager
def _servers(count, replica_set, settings):
    bin_dir, key = install("mongodb", ["mongodb 8.*"]) / "bin", secrets.token_hex(32)
    with ExitStack() as resources:
        servers = []
        for _ in range(count):
            folder = resources.enter_context(
                tempfile.TemporaryDirectory(prefix="rowtailor-mongodb-")
            )
            servers.append(server := MongoDb(bin_dir, Path(folder), replica_set, settings))
            resources.callback(server.kill)
            server.start_empty(key)
        servers[0].initialize(servers[1:])
        with servers[0].client:
            yield servers


@contextmanager
def throwaway_mongodb(replica_set="rs0", **settings):
    with _servers(1, replica_set, settings) as (server,):
        yield server


@contextmanager
def throwaway_replica_set():
    """Three members that may each become the primary, and a client that follows it."""
    with _servers(3, "rs0", {}) as members:
        first = members[0]
        config = first.client.admin.command("replSetGetConfig")["config"]
        config["members"] = [each | {"priority": 1} for each in config["members"]]
        first.client.admin.command("replSetReconfig", config | {"version": config["version"] + 1})
        first.client.close()  # It would wait for its member, if a test has killed that.
        login = {"username": first.user, "password": first.password}
        with MongoClient([f"{each.host}:{each.port}" for each in members], **login) as client:
            yield members, client


@pytest.fixture(scope="session")
def mongodb():
    with throwaway_mongodb() as server:
        yield server


@pytest.fixture
def mongodb_database(mongodb):
    if not mongodb.is_running:
        mongodb.start()
    return MongoDbDatabase(mongodb, f"test_{next(_numbers)}")
