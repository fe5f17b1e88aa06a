"""What a chunk's patches keep in memory is bounded, and no chunk goes out without them."""

import time

import pytest
from jpype import JClass, JLong

from rowtailor.capture import latest_images
from rowtailor.capture.chunks import ReadAgain, TableSnapshot
from rowtailor.capture.watermarks import Position
from rowtailor.connectors.debezium.engine import java_class
from rowtailor.events.envelopes import to_enveloped
from rowtailor.events.types import TEXT
from tests.support.jdk import ensure_jdk

PETS = TableSnapshot("lab.pets")


class Pets(latest_images.LatestImageChunks):
    """Its one row is ("rex", "read"). As in Vitess, the point stands still during a backlog."""

    def __init__(self):
        table = to_enveloped(PETS.table, "pets", "vitess", {"id": TEXT}, ["id"])
        super().__init__([table], [PETS], None, has_stream=True)
        self.log_end = 1

    def point_of(self, place):
        return place

    def read_high_watermark(self):
        return self.log_end

    def id_of(self, row):
        return row[0]

    def to_query(self, read):
        read.progress, read.high = read.snapshot, self.log_end
        return lambda: read.put(1, lambda: [("rex", "read")])

    def to_records(self, read, rows, stages):
        return rows

    plan = has_rows = None

    def change(self, times):
        for _ in range(times):
            self.note_image(PETS.table, "rex", ("rex", "changed"))

    def rows(self):
        self.follow(Position(self.log_end))
        while not (chunk := self.take(PETS, 10, 1)):
            time.sleep(0.01)
        return [row for piece in chunk.pieces for row in piece.to_records([])]


def test_images_are_kept_neither_for_a_backlog_nor_past_the_limit(monkeypatch):
    monkeypatch.setattr(latest_images, "MOST_IMAGES", 3)
    pets = Pets()
    pets.start(PETS, 10, is_ahead=False)
    pets.change(2)
    assert not pets._images
    with pytest.raises(ReadAgain):
        pets.rows()

    pets.start(PETS, 10, is_ahead=False)
    pets.log_end += 1
    pets.change(9)
    assert not pets._images
    with pytest.raises(ReadAgain, match="fewer changes"):
        pets.rows()

    pets.start(PETS, 10, is_ahead=False)
    pets.log_end += 1
    pets.change(3)
    assert pets.rows() == [("rex", "changed")]
    pets.close()


def test_a_huge_transaction_is_dropped_and_only_later_chunks_are_patched():
    ensure_jdk()
    recent = java_class("RecentChanges")()
    builder, struct = (
        JClass(f"org.apache.kafka.connect.data.{each}") for each in ("SchemaBuilder", "Struct")
    )
    row = builder.struct().optional().build()
    envelope = struct(builder.struct().field("before", row).field("after", row).build())
    envelope.put("after", struct(row))
    (add,) = (each for each in recent.getClass().getDeclaredMethods() if each.getName() == "add")
    add.setAccessible(True)
    recent.watch(PETS.table)
    arguments = JClass("java.lang.Object")[:]([PETS.table, JLong(5), envelope])
    for _ in range(200_005):
        add.invoke(recent, arguments)
    add.invoke(recent, PETS.table, JLong(6), envelope)

    assert not recent.hasAny(PETS.table, 0, 6)
    assert recent.patches(PETS.table, [], 5, 7) is None
    assert len(recent.patches(PETS.table, [], 6, 7).rest()) == 1
