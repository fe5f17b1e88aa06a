import hmac
import json
import logging
import re
import time
from base64 import b64decode, b64encode
from contextlib import contextmanager
from email.utils import formatdate
from threading import Event

import pytest

from rowtailor.diagnostics import Outage, RowtailorError, SpecError, Unreachable
from rowtailor.events.protocols import Refusal
from rowtailor.testing.contract import Delivering, LogContract, Target, events_in
from tests.support.certificates import client_tls, write_certificates
from tests.support.http import receiving
from tests.support.pipeline import ROW, Pipeline, rowtailor, wait_until


@pytest.fixture
def receiver():
    with receiving() as receiver:
        yield receiver


class Endpoint(Target):
    failure = Outage

    def __init__(self, receiver):
        self.sink = {"type": "http", "url": receiver.url}
        self._receiver = receiver

    def events(self, table):
        return events_in(map(json.dumps, self._receiver.accepted), table)

    @contextmanager
    def away(self):
        self._receiver.answer = lambda request: None
        yield
        self._receiver.answer = lambda request: 200


class TestContract(LogContract):
    @pytest.fixture
    def target(self, receiver):
        return Endpoint(receiver)


def posting(receiver, **options):
    return Delivering({"type": "http", "url": receiver.url, **options})


def inserts(pipeline, count=1):
    return [pipeline.table().insert(id_, "private") for id_ in range(count)]


def failure_of(pipeline):
    with pytest.raises(RowtailorError) as failure:
        pipeline.write(inserts(pipeline))
    assert "private" not in str(failure.value)
    return failure.value


def row_ids(events):
    return [event["key"]["id"] for event in events]


def test_requests_keep_to_their_count_and_size(receiver):
    pipeline = posting(receiver, batch_size=3, batch_bytes="2kB")
    events = inserts(pipeline, 6)
    events[4] = pipeline.table().insert(4, "x" * 5000)
    pipeline.write([], events)
    assert [row_ids(each.events) for each in receiver.requests] == [[0, 1, 2], [3], [4], [5]]
    assert receiver.requests[0].headers["Content-Type"] == "application/json"


def test_batch_bytes_is_the_size_of_the_whole_body(receiver):
    pipeline = posting(receiver)
    events = inserts(pipeline, 3)
    pipeline.write(events)
    size = len(receiver.requests[0].body)
    for limit in (size, size - 1):
        posting(receiver, batch_bytes=limit).write(events)
    assert [len(each.events) for each in receiver.requests] == [3, 3, 2, 1]


@pytest.mark.parametrize(
    ("secret", "key"), [("plain wörds", "plain wörds".encode()), ("whsec_AAECAw", b"\0\1\2\3")]
)
def test_a_signature_covers_id_time_and_body(receiver, secret, key):
    pipeline = posting(receiver, signing_secret=secret)
    pipeline.write(inserts(pipeline))
    ((headers, body),) = [(each.headers, each.body) for each in receiver.requests]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    version, signature = headers["webhook-signature"].split(",")
    assert (version, b64decode(signature)) == ("v1", hmac.digest(key, signed, "sha256"))
    assert abs(int(headers["webhook-timestamp"]) - time.time()) < 300


def test_a_retry_keeps_its_key_and_skips_what_was_taken(receiver):
    statuses = iter([200, 429, 200, 503, 200])
    receiver.answer = lambda request: next(statuses)
    pipeline = posting(receiver, batch_size=1)
    events = inserts(pipeline, 3)
    with pipeline.open() as sink:
        for _ in range(2):
            with pytest.raises(Outage):
                sink.write(list(events))
        sink.write(events)
    a, b, b_again, c, c_again = [(e.headers["Idempotency-Key"], e.body) for e in receiver.requests]
    assert (b, c) == (b_again, c_again)
    assert len({a[0], b[0], c[0]}) == 3


def test_a_change_that_is_read_again_keeps_its_ids_under_another_key(receiver):
    pipeline = posting(receiver, signing_secret="hush")
    events = inserts(pipeline)
    for read_at_ms in (1, 2):
        events[0].value["ts_ms"] = read_at_ms
        pipeline.write(events)
    first, again = (each.headers for each in receiver.requests)
    assert first["Webhook-Id"] == again["Webhook-Id"]
    assert first["Idempotency-Key"] != again["Idempotency-Key"]
    assert re.fullmatch(r'"\w{32}"', first["Idempotency-Key"])


def test_a_success_counts_though_its_reply_breaks_off(receiver):
    receiver.answer = lambda request: (200, {"Content-Length": 10, "Connection": "close"})
    pipeline = posting(receiver, batch_size=1)
    pipeline.write(inserts(pipeline, 2))
    assert row_ids(receiver.accepted) == [0, 1]


@pytest.mark.parametrize("has_position", [True, False])
def test_equal_changes_get_different_ids(receiver, has_position):
    pipeline = posting(receiver)
    items = pipeline.table()
    events = [items.update(1, "on"), items.update(1, "off"), items.update(1, "on")]
    events += [*items.delete(1), items.insert(1, "on"), *items.delete(1)]
    for event in events:
        if event.value and not has_position:
            del event.value["source"]
    pipeline.write(events[:2], events[2:])
    pipeline.write(events)
    ids = [event["id"] for event in receiver.accepted]
    assert len(set(ids[:8])) == 8
    # Without a position nothing shows a repeat, and to drop a new change would lose it.
    assert ids[:8] == ids[8:] if has_position else len(set(ids)) == 16


def test_changes_that_come_again_after_a_source_outage_keep_their_ids(receiver):
    pipeline = posting(receiver)
    with pipeline.open() as sink:
        sink.write(inserts(pipeline, 2))
        sink.rewind()
        sink.write(inserts(pipeline, 2))
    first, again = receiver.requests
    assert first.events == again.events


def test_saved_rows_without_a_position_get_their_ids_from_their_lines(receiver, tmp_path):
    line = '{"destination": "shop.public.lamps", "key": {"id": 1}, "value": {"id": 1}}\n'
    (tmp_path / "events.jsonl").write_text(line * 2)
    source = {"type": "file", "paths": ["events.jsonl"]}
    spec = {"name": "shop", "source": source, "sink": {"type": "http", "url": receiver.url}}
    (tmp_path / "shop.yaml").write_text(json.dumps(spec))
    for state in ("one", "other"):
        arguments = ("--until-caught-up", "--state-dir", tmp_path / state)
        result = rowtailor("run", tmp_path / "shop.yaml", *arguments)
        assert result.returncode == 0, result.stderr
    first, second, *again = [event["id"] for event in receiver.accepted]
    assert first != second
    assert again == [first, second]


def test_changes_that_come_again_after_a_kill_keep_their_ids(receiver, database, tmp_path):
    database.execute("CREATE TABLE log (line text); ALTER TABLE log REPLICA IDENTITY FULL")
    sink = {"type": "http", "url": receiver.url.replace("//", "//me:hush@") + "?token=hush"}
    pipeline = Pipeline(tmp_path, database).write(
        sink=sink | {"batch_size": 2}, transforms=[ROW | {"metadata": ["ts_ms"]}]
    )
    pipeline.catch_up()
    with database.connect() as connection, connection.cursor().copy("COPY log FROM STDIN") as copy:
        copy.write("same\n" * 5)
    receiver.answer = lambda request: 200 if len(receiver.requests) < 3 else 503
    try:
        pipeline.start()
        wait_until(lambda: len(receiver.requests) >= 3)
    finally:
        pipeline.close()
    before = [event["id"] for request in receiver.requests[:3] for event in request.events]
    receiver.requests.clear()
    receiver.answer = lambda request: 200
    pipeline.write(sink=sink, transforms=[ROW | {"metadata": ["ts_ms"]}]).catch_up()
    after = [event["id"] for event in receiver.accepted]
    assert len(set(after)) == 5
    assert after[: len(before)] == before
    assert "hush" not in pipeline.log


@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_refusal_is_narrowed_down_to_each_bad_event(receiver, status):
    receiver.answer = lambda request: status if {7, 8, 99} & {*row_ids(request.events)} else 200
    pipeline = posting(receiver, batch_size=64)
    events, refused = inserts(pipeline, 100), []
    with pipeline.open() as sink:
        for bad in (7, 8, 99):
            with pytest.raises(Refusal, match=f"status {status}") as refusal:
                sink.write(events[refused[-1] + 1 :] if refused else events)
            assert refusal.value.event is events[bad]
            assert "private" not in str(refusal.value)
            assert row_ids(receiver.accepted) == [n for n in range(bad) if n not in refused]
            refused.append(bad)
    assert len(receiver.requests) < 40


def test_a_batch_that_is_only_too_large_arrives_in_parts(receiver):
    receiver.answer = lambda request: 413 if len(request.events) > 3 else 200
    pipeline = posting(receiver)
    pipeline.write(inserts(pipeline, 10))
    assert row_ids(receiver.accepted) == list(range(10))


@pytest.mark.parametrize(
    ("status", "kind"),
    [(status, Outage) for status in (408, 409, 429, 500, 502, 503, 504)]
    + [(status, RowtailorError) for status in (401, 403, 404, 405, 410, 415, 501)],
)
def test_other_statuses_blame_no_event(receiver, status, kind):
    receiver.answer = lambda request: status
    assert type(failure_of(posting(receiver))) is kind


def test_retry_after_is_seconds_or_a_date(receiver):
    def wait_for(text, status=429):
        receiver.answer = lambda request: (status, {"Retry-After": text})
        return failure_of(posting(receiver)).retry_after_s

    assert wait_for("120") == wait_for("120", 503) == wait_for("120", 400) == 120
    assert 500 < wait_for(formatdate(time.time() + 600, usegmt=True)) <= 600
    assert 500 < wait_for(time.asctime(time.gmtime(time.time() + 600))) <= 600
    assert wait_for("Sun, 06 Nov 1994 08:49:37 GMT") == wait_for("soon") == wait_for("-1") == 0
    assert wait_for("9" * 400) == 3600


def test_silence_and_a_closed_port_are_outages():
    is_over = Event()
    with receiving() as receiver:
        receiver.answer = lambda request: is_over.wait() and None
        silence = failure_of(posting(receiver, timeout="100ms"))
        is_over.set()
    closed = failure_of(posting(receiver))
    assert (type(silence), type(closed)) == (Unreachable, Unreachable)
    assert "in time" in silence.message
    assert "refused" in closed.message


def test_secrets_reach_the_url_and_no_other_place(receiver, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("HOOK_KEY", "private\n")
    options = {"secret_headers": {"X-Key": {"env": "HOOK_KEY"}}, "headers": {"user-agent": "shop"}}
    url = receiver.url.replace("//", "//me:private@") + "/private?key=private"
    with receiving() as elsewhere:
        receiver.answer = lambda request: (307, {"Location": elsewhere.url})
        assert "Redirects" in failure_of(posting(receiver, url=url, **options)).fix
    assert not elsewhere.requests
    assert "private" not in caplog.text
    headers = receiver.requests[0].headers
    assert (headers["X-Key"], headers.get_all("User-Agent")) == ("private", ["shop"])
    assert headers["Authorization"] == f"Basic {b64encode(b'me:private').decode()}"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"url": "localhost/private"}, "not a web address"),
        ({"url": "http://me:private@127.0.0.1:port"}, "not a web address"),
        ({"headers": {"X-Note": "private\r\nX-Other: 1"}}, "cannot hold"),
        ({"headers": {"X-Key": {"env": "KEY"}}}, "secret_headers"),
        ({"headers": {"Two words": "1"}}, "not a header's name"),
        ({"headers": {"Idempotency-Key": "1"}}, "sets this header itself"),
        ({"secret_headers": {"X-Key": "private\nline"}}, "cannot hold"),
        ({"signing_secret": "whsec_private!"}, "not base64"),
        ({"tls": {"mode": "require"}}, "disagree"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(receiver, options, cause):
    with pytest.raises(SpecError, match=cause) as failure:
        posting(receiver, **options).write()
    assert "private" not in str(failure.value)


def test_tls_verifies_the_server_and_presents_a_certificate(tmp_path):
    write_certificates(tmp_path)
    tls, stranger = client_tls(tmp_path), client_tls(tmp_path, ca="other.pem")
    with receiving(tmp_path) as receiver:
        by_number = receiver.url.replace("localhost", "127.0.0.1")
        for options, cause in [
            ({}, "certificate"),
            ({"tls": stranger}, "certificate"),
            ({"tls": stranger | {"mode": "require"}}, "certificate"),
            ({"tls": tls, "url": by_number}, "mismatch"),
            ({"tls": client_tls(tmp_path, ca="missing.pem")}, "Cannot load"),
        ]:
            failure = failure_of(posting(receiver, **options))
            assert type(failure) is RowtailorError
            assert cause in failure.message
        failure_of(posting(receiver, tls=client_tls(tmp_path, cert=None, key=None)))
        assert not receiver.requests
        for options in [
            {"tls": tls},
            {"tls": tls | {"mode": "verify_ca"}, "url": by_number},
            {"tls": stranger | {"mode": "require", "ca": None}},
        ]:
            pipeline = posting(receiver, **options)
            pipeline.write(inserts(pipeline))
    assert len(receiver.accepted) == 3


def test_a_login_for_this_machine_goes_through_no_proxy(receiver, monkeypatch):
    with receiving() as proxy:
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        pipeline = posting(receiver, secret_headers={"Authorization": "Bearer hunter2"})
        pipeline.write(inserts(pipeline))
    assert (len(receiver.requests), proxy.requests) == (1, [])


@pytest.mark.parametrize(("status", "kind"), [(407, RowtailorError), (502, Outage)])
def test_a_proxys_refusal_is_named(receiver, monkeypatch, status, kind):
    receiver.answer = lambda request: status
    monkeypatch.setenv("https_proxy", receiver.url)
    monkeypatch.setenv("no_proxy", "")
    failure = failure_of(posting(receiver, url=receiver.url.replace("http:", "https:")))
    assert (type(failure), "HTTPS_PROXY" in failure.fix) == (kind, True)
    assert str(status) in failure.message


@pytest.mark.parametrize("proxy", ["ftp://me:private@127.0.0.1:1", "http://127.0.0.1:private"])
def test_a_proxy_that_cannot_be_used_is_named_and_not_quoted(receiver, monkeypatch, proxy):
    monkeypatch.setenv("all_proxy", proxy)
    with pytest.raises(RowtailorError, match="proxy") as failure:
        posting(receiver).write([])
    assert "private" not in str(failure.value)
