"""Messages from a real server, cut and damaged."""

import struct
from contextlib import closing

import pytest

from rowtailor.capture.pending import Pending
from rowtailor.connectors.postgres.history import History
from rowtailor.connectors.postgres.native.mappings import TableMappings
from rowtailor.connectors.postgres.native.stream import Stream
from rowtailor.connectors.postgres.position import Position
from rowtailor.diagnostics import RowtailorError
from rowtailor.spec.load import load_spec
from rowtailor.spec.pipeline import pipeline_of
from tests.support.database import fresh_database
from tests.support.pipeline import Pipeline

INSERT = 2


@pytest.fixture(scope="module")
def recording(postgres, tmp_path_factory):
    """The messages of one transaction, and a function that decodes such a list."""
    with fresh_database(postgres) as database, database.connect() as connection:
        connection.execute("""
            CREATE TABLE notes (id int PRIMARY KEY, title text, body text, tag text);
            ALTER TABLE notes REPLICA IDENTITY FULL; CREATE PUBLICATION notes FOR TABLE notes
        """)
        connection.execute("SELECT pg_create_logical_replication_slot('recording', 'pgoutput')")
        connection.execute("""
            INSERT INTO notes VALUES (110, 'nut', NULL, 'café n');
            UPDATE notes SET id = 2, body = ''; DELETE FROM notes; TRUNCATE notes;
            SELECT pg_logical_emit_message(true, 'app', 'hello')
        """)
        rows = connection.execute("""
            SELECT data FROM pg_logical_slot_peek_binary_changes(
                'recording', NULL, NULL, 'proto_version', '1', 'publication_names', 'notes',
                'messages', 'true')
        """)
        messages = [b"w" + struct.pack(">QQQ", 7, 7, 0) + data for (data,) in rows]

        with closing(Pipeline(tmp_path_factory.mktemp("spec"), database)) as pipeline:
            spec = load_spec(pipeline.write(source={"messages": True}).file)
        options, about = pipeline_of(spec)
        about.state.path.mkdir(parents=True)
        mappings = TableMappings(connection, options, about, History(connection, about.state), None)
        known = {}
        read_layout = mappings.of_relation
        mappings.of_relation = lambda r, *rest: (
            known.get(r) or known.setdefault(r, read_layout(r, *rest))
        )

        def decode(messages):
            pending = Pending(Position(1, {}))
            Stream(pending, mappings, {"source.lsn"}, answer=None).feed(
                [*map(memoryview, messages)]
            )
            events = pending.take(may_hold=False).events
            return [(event.op, (event.value or {}).get("after")) for event in events]

        yield messages, decode


def with_message(messages, place, message):
    return [*messages[:place], message, *messages[place + 1 :]]


def test_whole_messages_give_their_rows(recording):
    messages, decode = recording
    assert [op for op, _ in decode(messages)] == list("cdxcdxtm")
    assert decode(messages)[0][1] == {"id": 110, "title": "nut", "body": None, "tag": "café n"}


def test_a_message_that_is_cut_anywhere_or_too_long_is_an_error(recording):
    messages, decode = recording
    for place, message in enumerate(messages):
        for damaged in (*(message[:size] for size in range(len(message))), message + b"n"):
            with pytest.raises(RowtailorError, match="cut short or malformed"):
                decode(with_message(messages, place, damaged))


def test_a_row_that_lacks_any_one_byte_is_an_error(recording):
    messages, decode = recording
    insert = messages[INSERT]
    for at in range(len(insert)):
        with pytest.raises(RowtailorError):
            decode(with_message(messages, INSERT, insert[:at] + insert[at + 1 :]))


def test_a_wrong_tag_count_or_length_is_an_error(recording):
    messages, decode = recording
    insert = messages[INSERT]
    null = insert.index(b"nutn") + 3
    tag = insert.index(b"t\0\0\0\x03nut")
    for at in (0, 30, 31, 32, *range(tag, tag + 5), null):
        # An unchanged value in place of a null is a sound message.
        for byte in set(range(256)) - {insert[at]} - ({ord("u")} if at == null else set()):
            if (at, byte) != (0, ord("k")):
                with pytest.raises(RowtailorError):
                    decode(
                        with_message(
                            messages, INSERT, insert[:at] + bytes([byte]) + insert[at + 1 :]
                        )
                    )


def test_a_commit_must_end_the_transaction_that_began(recording):
    messages, decode = recording
    for broken in (messages[1:], [messages[0], *messages]):
        with pytest.raises(RowtailorError, match="malformed"):
            decode(broken)


def test_many_inserts_at_once_give_the_same_rows_and_errors(recording):
    messages, decode = recording
    insert = messages[INSERT]

    def among_others(message):
        return [*messages[:INSERT], *[insert] * 5, message, *[insert] * 5, messages[-1]]

    assert decode(among_others(insert)) == decode(messages)[:1] * 11
    null = insert.index(b"nutn") + 3
    damaged = [
        *(insert[:size] for size in range(len(insert))),
        *(insert[:at] + insert[at + 1 :] for at in range(len(insert))),
        *(insert[:null] + bytes([byte]) + insert[null + 1 :] for byte in b"t\x00\xa0\xc0\xdc"),
    ]
    for message in damaged:
        with pytest.raises(RowtailorError):
            decode(among_others(message))
