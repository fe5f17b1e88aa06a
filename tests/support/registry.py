"""A stand-in for a schema registry, on loopback.

It follows the REST API and the error codes of Confluent's. Apache Avro's own Python library parses
each schema and judges compatibility, as Avro's Java library does in the real one.
"""

import json
import ssl
from base64 import b64encode
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from threading import Lock, Thread
from urllib.parse import unquote, urlsplit
from warnings import catch_warnings

import avro.errors
import avro.schema
import fastavro
from avro.compatibility import ReaderWriterCompatibilityChecker


def parse(text):
    with catch_warnings(action="ignore"):
        return avro.schema.parse(text)


def can_read(reader, writer):
    result = ReaderWriterCompatibilityChecker().get_compatibility(parse(reader), parse(writer))
    return not result.incompatibilities


class Refused(Exception):
    """Its arguments are the registry's error code and a message."""


class Registry(ThreadingHTTPServer):
    def __init__(self, login=None, certificates=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.authorization = login and f"Basic {b64encode(login.encode()).decode()}"
        self.texts = []
        """A schema's id is its place here, from 1. The order of its properties counts."""
        self.subjects = defaultdict(list)
        self.level = "BACKWARD"
        self.failures = []
        """The statuses with which the next requests fail. None hangs up."""
        self.lock = Lock()
        if certificates:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_verify_locations(certificates / "ca.pem")
            context.load_cert_chain(certificates / "server.crt", certificates / "server.key")
            context.verify_mode = ssl.CERT_REQUIRED
            self.socket = context.wrap_socket(self.socket, server_side=True)
            self.url = f"https://localhost:{self.server_port}"

    def register(self, subject, schema):
        text = json.dumps(schema)
        if text not in self._texts_of(subject):
            if not self._is_compatible(subject, text):
                raise Refused(409, "Schema being registered is incompatible with an earlier schema")
            self.texts += {text} - {*self.texts}
            self.subjects[subject].append(self.texts.index(text) + 1)
        return self.texts.index(text) + 1

    def decode(self, content):
        """A key or a value, as a consumer with fastavro reads it."""
        if content is None:
            return None
        assert content[0] == 0
        schema = json.loads(self.texts[int.from_bytes(content[1:5]) - 1])
        return fastavro.schemaless_reader(BytesIO(content[5:]), schema)

    def answer(self, method, parts, schema):
        match method, *parts:
            case "GET", "schemas", "ids", number:
                if not 0 < int(number) <= len(self.texts):
                    raise Refused(40403, "Schema not found")
                return {"schema": self.texts[int(number) - 1]}
            case "POST", "subjects", subject, "versions":
                return {"id": self.register(subject, schema)}
            case "POST", "compatibility", "subjects", subject, "versions":
                return {"is_compatible": self._is_compatible(subject, json.dumps(schema))}
            case _, "subjects", subject, *_ if subject not in self.subjects:
                raise Refused(40401, "Subject not found")
            case "POST", "subjects", subject:
                if (text := json.dumps(schema)) not in self._texts_of(subject):
                    raise Refused(40403, "Schema not found")
                return self._version(subject, self._texts_of(subject).index(text) + 1)
            case "GET", "subjects", subject, "versions":
                return list(range(1, len(self.subjects[subject]) + 1))
            case "GET", "subjects", subject, "versions", number:
                return self._version(subject, int(number))
        raise Refused(404, "HTTP 404 Not Found")

    def _version(self, subject, number):
        schema_id = self.subjects[subject][number - 1]
        text = self.texts[schema_id - 1]
        return {"subject": subject, "version": number, "id": schema_id, "schema": text}

    def _texts_of(self, subject):
        return [self.texts[each - 1] for each in self.subjects.get(subject, ())]

    def _is_compatible(self, subject, new):
        try:
            parse(new)
        except avro.errors.AvroException as error:
            raise Refused(42201, f"Invalid schema: {error}") from None
        direction, _, is_transitive = self.level.partition("_")
        return all(
            (direction not in ("BACKWARD", "FULL") or can_read(new, old))
            and (direction not in ("FORWARD", "FULL") or can_read(old, new))
            for old in self._texts_of(subject)[0 if is_transitive else -1 :]
        )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = list(map(unquote, urlsplit(self.path).path.split("/")[1:]))
        try:
            if self.server.failures:
                raise Refused(self.server.failures.pop(0), "Failed")
            if self.headers["Authorization"] != self.server.authorization:
                raise Refused(401, f"Unauthorized: {self.headers['Authorization']}")
            schema = body and json.loads(json.loads(body)["schema"])
            with self.server.lock:
                status, answer = 200, self.server.answer(self.command, parts, schema)
        except Refused as refusal:
            code, message = refusal.args
            if code is None:
                self.close_connection = True
                return
            status, answer = int(str(code)[:3]), {"error_code": code, "message": message}
        reply = json.dumps(answer).encode()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
            self.send_header("Content-Length", len(reply))
            self.end_headers()
            self.wfile.write(reply)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def throwaway_registry(login=None, certificates=None):
    with Registry(login, certificates) as registry:
        Thread(target=registry.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()
