"""`apply` and the file source, from the command line."""

import json
import subprocess
import sys

import pytest

from rowtailor.diagnostics import RowtailorError
from tests.support.pipeline import ROWTAILOR, changes, rowtailor
from tests.support.saved import CORPUS, MONEY, Table, apply, apply_to_bytes

items = Table(fee=MONEY)
LINE = json.dumps(items.insert(id=7, fee="ELM="))
SHAPED = {"destination": "shop.public.items", "key": {"id": 7}, "value": {"id": 7, "fee": "42.75"}}
STEPS = "values: {decimals: text}\ntransforms: [{type: Shape, as: row, deletes: drop}]\n"


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "shop.yaml").write_text("name: shop\n" + STEPS)
    return tmp_path / "shop.yaml"


def parsed(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_files_and_standard_input_are_shaped_to_standard_output(spec, tmp_path):
    (tmp_path / "events.jsonl").write_text(LINE)
    result = rowtailor("apply", spec, tmp_path / "events.jsonl", "-", input=LINE)
    assert (result.returncode, parsed(result), result.stderr) == (0, [SHAPED, SHAPED], "")


def test_a_bad_line_is_named_after_the_good_ones_before_it(spec):
    result = rowtailor("apply", spec, input=f"{LINE}\n{LINE[:-9]}\n{LINE}\n")
    assert (result.returncode, parsed(result)) == (1, [SHAPED])
    assert "<stdin>:2" in result.stderr
    assert "Traceback" not in result.stderr
    assert "Traceback" in rowtailor("apply", spec, "--debug", input="{").stderr


def test_exit_codes_tell_a_problem_from_wrong_usage(spec):
    assert rowtailor("apply", spec, "missing.jsonl").returncode == 1
    assert rowtailor("run", spec).returncode == 1
    assert rowtailor("apply", "--nope").returncode == 2


def test_a_reader_that_stops_early_causes_no_noise(spec):
    command = [ROWTAILOR, "apply", spec, *[CORPUS / "postgres_default.jsonl"] * 20]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_help_loads_no_driver_and_no_model():
    heavy = "{'jpype', 'psycopg', 'pydantic', 'jinja2'}"
    probe = f"import sys, rowtailor.cli; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set()\n"


@pytest.mark.parametrize("has_schemas", [True, False])
def test_bare_values_get_a_destination_from_their_source(has_schemas):
    table = Table(has_schemas=has_schemas)
    events = apply("", *(record["value"] for record in [table.insert(id=1), *table.delete(id=1)]))
    assert changes(events) == [("c", None), ("d", None), (None, None)]
    assert {event["destination"] for event in events} == {"shop.public.items"}


def test_a_byte_order_mark_crlf_and_blank_lines_change_nothing():
    clean = apply_to_bytes(STEPS, f"{LINE}\n{LINE}\n".encode())
    assert apply_to_bytes(STEPS, f"{LINE}\r\n\r\n {LINE}".encode("utf-8-sig")) == clean


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"[1, 2]", "Expected `object"),
        (b'{"op": "z", "after": {}}', "`op` is not one of"),
        (b'{"op": "c", "after": null}', "are not the rows"),
        (b'{"op": "c", "after": [1]}', "are not the rows"),
        (b'{"after": {}, "source": {}}', "no `op`"),
        (b'{"destination": "d", "key": null, "value": 7}', "not an object"),
        (b'{"schema": {"fields": 1}, "payload": {"op": "c", "after": {}}}', "schema block"),
        (b'{"name": "\xe9"}', "Invalid UTF-8"),
        (b'{"a":' * 100_000, "levels deep"),
        (LINE.replace("ELM=", "?!").encode(), 'column "fee"'),
    ],
    ids=lambda part: str(part)[:30],
)
def test_a_bad_record_names_its_cause_and_line(line, cause):
    with pytest.raises(RowtailorError, match="fix:") as failure:
        apply_to_bytes(STEPS, b"\n" + line)
    assert cause in str(failure.value)
    assert "events.jsonl:2" in str(failure.value)


def test_the_file_source_resumes_where_it_stopped(spec, tmp_path):
    spec.write_text(spec.read_text() + "source: {type: file, paths: [events.jsonl]}")
    (tmp_path / "events.jsonl").write_text(f"{LINE}\n")
    assert parsed(rowtailor("run", spec)) == [SHAPED]
    (tmp_path / "events.jsonl").write_text(f"{LINE}\n" * 3)
    assert parsed(rowtailor("run", spec)) == [SHAPED, SHAPED]
    assert json.loads((tmp_path / ".rowtailor/shop/state.json").read_text())["version"] == 1


def test_events_in_the_place_of_the_spec_are_wrong_usage():
    result = rowtailor("apply", "events.jsonl")
    assert result.returncode == 2
    assert "Give a spec first" in result.stderr


def test_apply_does_not_read_its_own_output(tmp_path):
    (spec := tmp_path / "shop.yaml").write_text("name: shop")
    (events := tmp_path / "events").write_text('{"id": 1}\n')
    with events.open("ab") as output:
        command = [ROWTAILOR, "apply", spec, events]
        result = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, timeout=60)
    assert b"both read and written" in result.stderr
    assert events.read_text() == '{"id": 1}\n'
