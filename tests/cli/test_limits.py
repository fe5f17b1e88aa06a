"""Input past a stated limit is refused, within a cap on memory and on processor time."""

import gzip
import json
import resource
from pathlib import Path

import pytest

from rowtailor.compiler.paths import MAX_PADDING, MAX_SEGMENTS
from rowtailor.formats.connect_json import MAX_EVENT_DEPTH
from rowtailor.formats.saved.chunks import MAX_EVENT_BYTES, MAX_EXPANSION
from rowtailor.spec.document import (
    MAX_CHARACTERS,
    MAX_DEPTH,
    MAX_SPEC_BYTES,
    MAX_VALUES,
    MAX_WRITTEN_VALUES,
)
from rowtailor.spec.validation_errors import MAX_ERRORS
from tests.support.pipeline import rowtailor

MIB = 2**20
ROOM = MAX_SPEC_BYTES - 100
EVENT = b'{"op":"c","source":{"table":"t"},"after":{"id":1,"list":[],"doc":%s}}\n'
ROW = "transforms: [{type: Shape, as: row}, %s]"


def _cap():
    resource.setrlimit(resource.RLIMIT_AS, (768 * MIB, 768 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (15, 15))


@pytest.fixture
def apply(tmp_path):
    def apply(spec="", content=EVENT % b"1"):
        (tmp_path / "spec.yaml").write_text(f"name: shop\n{spec}")
        (tmp_path / "events").write_bytes(content)
        result = rowtailor("apply", "spec.yaml", "events", cwd=tmp_path, preexec_fn=_cap)
        (tmp_path / "events").unlink()
        return result

    return apply


def assert_refused(result, cause):
    assert result.returncode == 1
    assert cause in result.stderr
    assert "fix:" in result.stderr


def adding(*path):
    return ROW % json.dumps({"type": "AddFields", "fields": [{"path": path, "value": 1}]})


def nine_of_the_last(first, level):
    levels = (f" a{n}: &a{n} " + level % ",".join([f"*a{n - 1}"] * 9) for n in range(1, 14))
    return "\n".join(["config:", f" a0: &a0 {first}", *levels])


SPECS = {
    "size": ("#" * MAX_SPEC_BYTES, "1 MiB"),
    "values": ("config: {a: [" + "1," * (ROOM // 2) + "]}", "keys and values"),
    "brackets": ("config: " + "[" * ROOM, "levels deep"),
    "dashes": ("config:\n " + "- " * (ROOM // 2), "levels deep"),
    "just too deep": ("config: {a: " + "[" * MAX_DEPTH + "]" * MAX_DEPTH + "}", "levels deep"),
    "aliases": (nine_of_the_last("x", "[%s]"), "aliases written out"),
    "merges": (nine_of_the_last("{x: 1}", "{<<: [%s]}"), "aliases written out"),
    "aliased text": (nine_of_the_last("x" * (ROOM // 2), "[%s]"), "aliases written out"),
    "index": (adding("list", MAX_PADDING + 1), "past the list's end"),
    "endless index": (adding("new", "9" * 5000), "past the list's end"),
    "path": (adding(*["a"] * 5000), f"at most {MAX_SEGMENTS}"),
}


@pytest.mark.parametrize("name", SPECS)
def test_a_spec_past_a_limit_is_refused(apply, name):
    spec, cause = SPECS[name]
    assert_refused(apply(spec), cause)


def test_a_flood_of_mistakes_is_cut_short(apply):
    result = apply("".join(f"key{number}: 1\n" for number in range(5000)))
    assert result.stderr.count("error[unknown-key]") == MAX_ERRORS


def text_of(size):
    return EVENT % (b'"' + b"x" * size + b'"')


def nested(levels):
    """The envelope and its row are the first two."""
    return EVENT % (b"[" * (levels - 2) + b"]" * (levels - 2))


EVENTS = {
    "line": (lambda: text_of(MAX_EVENT_BYTES), "events:1: This record has more than 64 MiB"),
    "item": (lambda: b"[\n%s]" % text_of(MAX_EVENT_BYTES), "events:2: This record has more"),
    "endless item": (lambda: b"[[" + b"0," * (MAX_EVENT_BYTES // 2 + MIB), "more than 64 MiB"),
    "just too deep": (lambda: nested(MAX_EVENT_DEPTH + 1), "levels deep"),
    "deep line": (lambda: nested(10**6), "levels deep"),
    "deep item": (lambda: b"[%s]" % nested(10**6), "levels deep"),
    "deep after a key": (lambda: b'{"id":1}\t' + nested(10**6), "levels deep"),
    "gzip of one line": (lambda: gzip.compress(b"x" * MIB) * 5000, "more than 64 MiB"),
    "gzip of blank lines": (lambda: gzip.compress(b"\n" * MIB) * 5000, "times its size"),
    "gzip inside an array": (
        lambda: gzip.compress(b"[") + gzip.compress(b" " * MIB) * 5000,
        "times its size",
    ),
}


@pytest.mark.parametrize("name", EVENTS)
def test_events_past_a_limit_are_refused(apply, name):
    make, cause = EVENTS[name]
    assert_refused(apply(content=make()), cause)


def test_what_is_just_within_the_limits_passes(apply):
    steps = (
        adding("list", MAX_PADDING).removesuffix("]") + ", {type: KeysToLower}, {type: Flatten}]"
    )
    result = apply(steps, nested(MAX_EVENT_DEPTH) + text_of(MAX_EVENT_BYTES - 100))
    deep, large = (json.loads(line)["value"] for line in result.stdout.splitlines())
    assert (len(deep["list"]), len(large["doc"])) == (MAX_PADDING + 1, MAX_EVENT_BYTES - 100)


def test_the_manual_states_each_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    sizes = (MAX_SPEC_BYTES, MAX_CHARACTERS, MAX_EVENT_BYTES)
    counts = (MAX_DEPTH, MAX_VALUES, MAX_WRITTEN_VALUES, MAX_ERRORS, MAX_EVENT_DEPTH)
    stated = [f"{size // MIB} MiB" for size in sizes]
    stated += [f"{count:,}" for count in (*counts, MAX_EXPANSION, MAX_PADDING, MAX_SEGMENTS)]
    assert [each for each in stated if f" {each} " not in page] == []
