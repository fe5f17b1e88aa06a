"""The topics that a pipeline reads: their schemas, and how far its group has come in them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rowtailor.connectors.kafka.cluster import Cluster, Offsets, Partition, position_of
from rowtailor.connectors.kafka.source.messages import to_event, to_place
from rowtailor.diagnostics import Code, Diagnostic, EventError, SpecError, did_you_mean
from rowtailor.events.event import Event
from rowtailor.events.table import TableSchema, is_glob, is_glob_match
from rowtailor.formats.reader import RecordReader

_SAMPLE_OFFSETS = 100
"""Enough to get past tombstones and the markers of transactions."""
_RECALLED_OFFSETS = 2_000
"""Of each topic. Every start of a worker may read them."""
_OFFSETS_AHEAD = 20_000


@dataclass(frozen=True, slots=True)
class Topics:
    cluster: Cluster
    patterns: Sequence[str]
    reads: Callable[[str], bool]
    """Whether the patterns select a topic."""
    new_reader: Callable[[], RecordReader]
    keeps_headers: bool
    group: str
    session_timeout_s: float
    letters: str
    """The topic of its dead letters."""

    def partitions(self) -> list[Partition]:
        found = self.cluster.topics()
        return [each for topic in sorted(found) if self.reads(topic) for each in found[topic]]

    def discover(self) -> list[TableSchema]:
        tables, problems = self.inspect()
        if errors := [problem for problem in problems if problem.is_error]:
            raise SpecError(errors)
        return tables

    def inspect(self) -> tuple[list[TableSchema], list[Diagnostic]]:
        """Each table's newest schema."""
        partitions = self.partitions()
        ends = self.cluster.ends(partitions, is_settled=True)
        tables, faults = self._sample(self.cluster.starts(partitions), ends)
        problems = list(self.missing())
        for topic in sorted({topic for topic, _ in partitions} - {t.destination for t in tables}):
            if fault := faults.get(topic):
                problem = Code.UNREADABLE_SOURCE, fault.message, fault.fix
            else:
                message = f"{topic} ends with no row's event, so nothing about it is checked."
                problem = Code.SOURCE_NOTE, message, "If it is a table's, check once it has one."
            problems.append(Diagnostic(problem[0], ("source", "topics"), *problem[1:]))
        return tables, problems

    def oldest(self) -> list[TableSchema]:
        """The schemas of the topics' first events, and of the next to be read."""
        partitions = self.partitions()
        starts = self.cluster.starts(partitions)
        ends = self.cluster.ends(partitions, is_settled=True)
        firsts = starts, self.cluster.committed(self.group, partitions)
        spans = ((each, {p: min(each[p] + 1, ends[p]) for p in each}) for each in firsts)
        return [table for span in spans for table in self._sample(*span)[0]]

    def last_worked(self) -> list[TableSchema]:
        """The schemas of the last delivered events, or else of the first to be delivered."""
        starts, reached, _ = self._progress(self.partitions())
        return self._sample(starts, reached)[0]

    def events_near(self, topics: Collection[str], *, reads_ahead: bool) -> Iterator[Event]:
        """The last delivered events of these topics, and with `reads_ahead` those that follow."""
        partitions = [each for each in self.partitions() if each[0] in topics]
        starts, reached, ends = self._progress(partitions)
        counts = Counter(topic for topic, _ in partitions)
        spans = {p: max(_SAMPLE_OFFSETS, _RECALLED_OFFSETS // counts[p[0]]) for p in partitions}
        firsts = {p: max(starts[p], reached[p] - spans[p]) for p in partitions}
        ahead = {p: min(ends[p], reached[p] + _OFFSETS_AHEAD) for p in partitions}
        reader = self.new_reader()
        for message in self.cluster.read(self.group, firsts, ahead if reads_ahead else reached):
            with suppress(EventError):  # The run reports it.
                if event := to_event(message, reader, keeps_headers=False):
                    yield from reader.to_records([event])[0].to_events()

    def _progress(self, partitions: Sequence[Partition]) -> tuple[Offsets, Offsets, Offsets]:
        """The starts, the group's offsets and the ends. An unread topic counts its first record."""
        committed = self.cluster.committed(self.group, partitions)
        starts = self.cluster.starts(partitions)
        ends = self.cluster.ends(partitions, is_settled=True)
        begun = {topic for topic, _ in committed}
        unread = {p: starts[p] + (0 if p[0] in begun else 1) for p in partitions}
        return starts, {p: min(committed.get(p, unread[p]), ends[p]) for p in partitions}, ends

    def missing(self) -> Iterator[Diagnostic]:
        """A glob that matches nothing is only a warning, if there is another topic to read."""
        known = self.cluster.topics()
        read = list(filter(self.reads, known))
        for index, pattern in enumerate(self.patterns):
            if not any(is_glob_match(topic, pattern) for topic in read):
                code = Code.UNUSED_PATTERN if read and is_glob(pattern) else Code.NO_SUCH_TABLE
                message = f'"{pattern}" matches no topic that this user may see.'
                fix = did_you_mean(pattern, known, "Correct the name, or create the topic.")
                yield Diagnostic(code, ("source", "topics", index), message, fix)

    def status(self) -> dict[str, object]:
        partitions = self.partitions()
        committed = self.cluster.committed(self.group, partitions)
        starts, ends = self.cluster.starts(partitions), self.cluster.ends(partitions)
        return {
            "group": self.group,
            "workers": self.cluster.count_members(self.group),
            "partitions": len(partitions),
            "lag_offsets": sum(ends[p] - committed.get(p, starts[p]) for p in partitions),
        }

    def _sample(
        self, starts: Offsets, ends: Offsets
    ) -> tuple[list[TableSchema], dict[str, EventError]]:
        """The newest schemas just before these ends, and each topic's last unreadable record."""
        near = {p: max(start, ends[p] - _SAMPLE_OFFSETS) for p, start in starts.items()}
        reader = self.new_reader()
        newest: dict[tuple[str, str], tuple[int, TableSchema]] = {}
        faults: dict[str, EventError] = {}
        for message in self.cluster.read(self.group, near, ends):
            try:
                event = to_event(message, reader, self.keeps_headers)
            except EventError as error:
                position = position_of(message)
                faults[position[0]] = EventError(
                    f"{to_place(*position)}: {error.message}", error.fix
                )
                continue
            if event and event.value and not event.table.is_partial:
                stream, at_ms = (event.destination, event.table.name), message.timestamp()[1]
                if event.table.shape != "message" and at_ms >= newest.get(stream, (at_ms,))[0]:
                    newest[stream] = at_ms, event.table
        return [newest[stream][1] for stream in sorted(newest)], faults
