"""The dead letters of a Kafka source's workers, in a compacted topic. A record's key is its id."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager

from msgspec.structs import replace

from rowtailor.connectors.kafka.cluster import LARGEST_RECORD_BYTES, Offsets
from rowtailor.connectors.kafka.source.member import Member
from rowtailor.connectors.kafka.source.messages import parse_place
from rowtailor.connectors.kafka.source.newer_records import still_newest
from rowtailor.connectors.kafka.source.source import KafkaSource
from rowtailor.connectors.kafka.source.topics import Topics
from rowtailor.connectors.kafka.writer import Writer
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.protocols import Source
from rowtailor.formats.writer import KafkaRecord
from rowtailor.runtime.dead_letters.record import DeadLetter, State, parse_letter
from rowtailor.runtime.dead_letters.store import DeadLetterStore

log = logging.getLogger(__name__)

_TOPIC_SETTINGS = {"cleanup.policy": "compact", "max.message.bytes": str(LARGEST_RECORD_BYTES)}


class TopicStore(DeadLetterStore):
    """In a worker, changes are committed with the source's position, or by `commit`."""

    state_dir = None
    detects_superseded = True

    def __init__(self, topics: Topics, *, takes_letters: bool) -> None:
        self._topics = topics
        self._takes_letters = takes_letters
        self._own_writer = Writer(topics.cluster, "zstd")
        self._source: KafkaSource | None = None
        self._own_member: Member | None = None
        self._read_to: Offsets = {}
        self._queued: dict[str, DeadLetter] = {}
        self._undelivered: dict[str, str] = {}
        """The place of each letter that may yet be replayed."""

    def attach(self, source: Source) -> None:
        assert isinstance(source, KafkaSource)
        self._source = source
        cluster, name = self._topics.cluster, self._topics.letters
        if self._takes_letters and name not in cluster.topics():
            cluster.create_topic(name, 1, None, _TOPIC_SETTINGS)
        self._catch_up(is_settled=True)
        if self._read_to:
            settings = cluster.topic_settings(name)
            self._writer.fit(settings)
            if "delete" in settings.get("cleanup.policy", ""):
                log.warning("Dead letters expire from %s. Set its cleanup.policy to compact.", name)

    def letters(self) -> Iterator[DeadLetter]:
        latest = dict(self._changes({}, is_settled=False))
        return iter(sorted(filter(None, latest.values()), key=lambda letter: letter.at))

    def add(self, letters: Sequence[DeadLetter]) -> None:
        name = self._topics.letters
        self._send([(name, each.id.encode(), ENCODER.encode(each), None) for each in letters])

    def update(self, letter: DeadLetter) -> None:
        self.add([letter])

    def set_state(self, ids: Collection[str], state: State) -> None:
        if wanted := set(ids):
            chosen = [each for each in self.letters() if each.id in wanted]
            self.add([replace(each, state=state) for each in chosen if each.state == "waiting"])

    def remove(self, ids: Collection[str]) -> None:
        self._send([(self._topics.letters, each.encode(), None, None) for each in ids])

    def queued(self) -> list[DeadLetter]:
        member = self._source.member if self._source else self._own_member
        has_no_topic = self._source is not None and not self._read_to
        if member is None or has_no_topic or self._writer.is_busy:
            return []
        self._catch_up(is_settled=True)
        if not any(_place_of(each)[:2] in member.positions for each in self._queued.values()):
            return []
        self._catch_up(is_settled=False)  # The outcome of an earlier replay may lie further on.
        held = [each for each in self._queued.values() if _place_of(each)[:2] in member.positions]
        ops = {each.place: each.event.op for each in held if each.place and each.event}
        newest = still_newest(self._topics, ops, set(self._undelivered.values()))
        self.add([replace(each, state="superseded") for each in held if each.place not in newest])
        self.commit()
        return sorted((each for each in held if each.place in newest), key=_place_of)

    def commit(self) -> None:
        self._writer.commit()

    @contextmanager
    def try_lock(self) -> Iterator[bool]:
        """Join the consumer group if it is empty, so that a worker which starts meanwhile waits."""
        if self._topics.cluster.count_members(self._topics.group):
            yield False
            return
        with closing(Member(self._topics)) as self._own_member:
            self._own_member.join()
            yield True

    def close(self) -> None:
        self._own_writer.close()

    @property
    def _writer(self) -> Writer:
        return self._source.writer if self._source else self._own_writer

    def _send(self, records: Sequence[KafkaRecord]) -> None:
        if records and self._source:
            self._writer.send(records)
        elif records:
            self._writer.fit(self._topics.cluster.topic_settings(self._topics.letters))
            self._writer.send(records)
            self._writer.commit()

    def _catch_up(self, *, is_settled: bool) -> None:
        for id_, letter in self._changes(self._read_to, is_settled=is_settled):
            self._queued.pop(id_, None)
            self._undelivered.pop(id_, None)
            if letter and letter.place and letter.state != "superseded":
                self._undelivered[id_] = letter.place
                if letter.state == "queued":
                    self._queued[id_] = letter

    def _changes(
        self, read_to: Offsets, *, is_settled: bool
    ) -> Iterator[tuple[str, DeadLetter | None]]:
        """Yield the topic's records after `read_to`, and then advance `read_to` in place."""
        cluster = self._topics.cluster
        if not read_to:
            read_to |= cluster.starts(cluster.topics().get(self._topics.letters, ()))
        ends = cluster.ends(read_to, is_settled=is_settled)
        for message in cluster.read(self._topics.group, read_to, ends):
            content = message.value()
            letter = None if content is None else parse_letter(content)
            yield (message.key() or b"").decode(), letter
        read_to |= ends


def _place_of(letter: DeadLetter) -> tuple[str, int, int]:
    return parse_place(letter.place or "")
