"""Transforms' options that a spec cannot take as they are written."""

import re
from dataclasses import replace

from rowtailor.compiler.equivalent import UNWRAP, Properties, Smt, parse_list_option
from rowtailor.compiler.replacements import from_java_regex
from rowtailor.interop.config import Notes
from rowtailor.steps.outbox.event_router import ANY_VALUE, EVENT_ROUTER, TIMESTAMP_OPTION

# Kafka Connect 4 ignores the old names, and so would remove no field.
_REPLACE_FIELD_OPTIONS = {"blacklist": "exclude", "whitelist": "include"}
_MODE, _OLD_MODE, _OLD_DROP = (
    *("delete.tombstone.handling.mode", "delete.handling.mode", "drop.tombstones"),
)
# By the old mode: the new one if tombstones were dropped, and if they were not.
_NEW_MODES = {
    "drop": ("drop", "tombstone"),
    "rewrite": ("rewrite", "rewrite-with-tombstone"),
    "none": ("tombstone", "tombstone"),
}
_PLACEMENT = "table.fields.additional.placement"
_GROUP = re.compile(r"\$\{([^{}]*)\}(?=(\d?))")


def modernised(name: str, smt: Smt, notes: Notes) -> Smt:
    options = dict(smt.options)
    if smt.short_name == "ReplaceField":
        renamed = {old: new for old, new in _REPLACE_FIELD_OPTIONS.items() if new not in options}
        options = {renamed.get(key, key): text for key, text in options.items()}
    elif smt.class_name == UNWRAP:
        _join_delete_options(name, options, notes)
    elif smt.class_name == EVENT_ROUTER:
        _take_out_kafkas_own(name, options, notes)
    for key in [key for key in options if key.endswith("replacement")]:
        _number_groups(name, options, key, notes)
    return replace(smt, options=options)


def _join_delete_options(name: str, options: Properties, notes: Notes) -> None:
    old = {
        key: str(options.pop(key)).strip().lower()
        for key in (_OLD_MODE, _OLD_DROP)
        if key in options
    }
    if not old or _MODE in options:
        return
    if modes := _NEW_MODES.get(old.get(_OLD_MODE, "drop")):
        options[_MODE] = modes[old.get(_OLD_DROP) == "false"]
        message = f"The spec follows {' and '.join(old)}, which Debezium 3.6 no longer does."
        fix = "If your Debezium ignores them, write `deletes: tombstone`."
        notes.note(("transforms", name), message, fix)
    else:
        message = f"Rowtailor has nothing for this {_OLD_MODE}."
        notes.gap(("transforms", name), message, "Set the Shape step's `deletes`.")


def _take_out_kafkas_own(name: str, options: Properties, notes: Notes) -> None:
    """Not even a Java step could set a record's timestamp or partition."""
    lost = ["timestamp"] if options.pop(TIMESTAMP_OPTION, None) else []
    if isinstance(placed := options.get(_PLACEMENT), str):
        entries = parse_list_option(placed)
        kept = [each for each in entries if not re.match(r"(?i)[^:]*:\s*partition", each)]
        options[_PLACEMENT] = ",".join(kept)
        lost += ["partition"] * (kept != entries)
    for what in lost:
        message = f"Rowtailor cannot take a Kafka record's {what} from a column."
        notes.gap(("transforms", name), message, "Send the column in a header, or do without.")


def _number_groups(name: str, options: Properties, key: str, notes: Notes) -> None:
    """A spec cannot hold `${`, so each named group becomes its number."""
    text, pattern = options[key], options.get(key.replace("replacement", "regex"), ANY_VALUE)
    if not isinstance(text, str) or "${" not in text:
        return
    regex = from_java_regex(pattern.strip()) if isinstance(pattern, str) else None
    numbers = regex.groupindex if regex else {}

    def to_number(found: re.Match[str]) -> str:
        before_digit = "\\" * len(found[2])
        return f"${numbers[found[1]]}{before_digit}" if found[1] in numbers else found[0]

    options[key] = numbered = _GROUP.sub(to_number, text)
    if "${" in numbered:
        del options[key]
        message = "It has a `${` that names no group of the transform's regular expression."
        notes.gap((f"transforms.{name}.{key}",), message, "Correct it, and import again.")
