"""What a command reads and leaves out is counted, and the count is shown."""

import json
import logging

from rowtailor import stream
from rowtailor.cli import progress
from rowtailor.events.batch import Batch
from rowtailor.events.passed_over import PassedOver
from rowtailor.formats.saved.files import list_files
from rowtailor.runtime.monitor import Monitor
from tests.support.pipeline import rowtailor
from tests.support.saved import Table

HEARTBEAT = {"destination": "__debezium-heartbeat.shop", "key": None, "value": {"ts_ms": 1}}


def test_apply_and_run_end_with_the_counts(tmp_path):
    spec, events, report = (tmp_path / name for name in ("shop.yaml", "in/a", "report.json"))
    spec.write_text("name: shop\nsource: {type: file, paths: in}\n")
    events.parent.mkdir()
    (events.parent / "_SUCCESS").touch()
    records = [None, HEARTBEAT, Table().insert(id=1), HEARTBEAT]
    content = "".join(json.dumps(each) + "\n" for each in records)
    events.write_text(content + "Processed a total of 4 messages\n")

    said = "Passed over 2 heartbeats, 1 hidden file, 1 null, 1 status line."
    for command in (("apply", spec, events.parent), ("run", spec, "--report", report)):
        result = rowtailor(*command)
        assert (result.returncode, result.stdout.count("\n")) == (0, 1)
        assert said in result.stderr
    counts = {"heartbeat": 2, "hidden_file": 1, "null": 1, "status_line": 1}
    assert json.loads(report.read_text())["passed_over"] == counts

    with events.open("a") as file:
        file.write(json.dumps(HEARTBEAT) + "\n")
    assert "Passed over 1 heartbeat, 1 hidden file." in rowtailor("run", spec).stderr


def test_a_stream_counts_too_and_gives_a_leading_tombstone_as_a_delete(tmp_path):
    records = [Table().tombstone({"id": 4}), HEARTBEAT]
    (tmp_path / "events").write_text("".join(json.dumps(each) + "\n" for each in records))
    spec = {"name": "shop", "source": {"type": "file", "paths": str(tmp_path / "events")}}
    with stream(spec, state_dir=tmp_path / "state") as batches:
        events = [(event.payload.op, event.key_dict) for batch in batches for event in batch]
    assert (events, batches.passed_over) == ([("d", {"id": 4})], {"heartbeat": 1})


def test_the_counts_are_a_metric():
    monitor = Monitor("shop", None)
    for count in (2, 3):
        monitor.on_delivered(Batch([], passed_over={"heartbeat": count}))
    assert b'rowtailor_passed_over_total{kind="heartbeat"} 5.0' in monitor.answer("/metrics")[2]


def test_a_long_run_logs_the_counts_without_filling_the_log(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_LOG_INTERVAL_S", 0)
    shown = progress.Progress(is_live=False)
    with caplog.at_level(logging.INFO, "rowtailor"):
        for counts in ({}, {"heartbeat": 2}, {"heartbeat": 1}):
            shown.count_passed_over(counts)
    assert caplog.messages == ["Passed over so far: 2 heartbeats."]


def test_a_folder_has_each_file_read_once_or_counted(tmp_path):
    read = ["elsewhere/b", "in/day/t+0+0.json"]
    unread = ["in/.git/x", "in/day/t+0+9.keys.json", "in/tombstone/t+0+1.keys.json"]
    for name in (*read, *unread):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for link, target in {"latest": "in/day", "loop": ".", "more": "elsewhere"}.items():
        (tmp_path / "in" / link).symlink_to(tmp_path / target)
    counts = PassedOver()
    files = list_files([tmp_path / "in"], counts)
    assert sorted(file.resolve() for file in files) == [tmp_path.resolve() / name for name in read]
    assert counts == {"hidden_folder": 1, "linked_folder": 2, "side_file": 1, "tombstone_file": 1}
