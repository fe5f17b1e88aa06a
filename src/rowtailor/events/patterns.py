"""Our globs as the regular expressions that Debezium takes, and back."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

_ANY_SCHEMA = r"[^.]+\."
_GLOB_PART = re.compile(r"\[!?[\w-]+\]|.", re.DOTALL)
_REGEX_PART = re.compile(
    r"\[\^\.\][+*]|\[_\\x[0-9a-f]{2}\]|\[_[^\x00-\x7f]\]|\[\^?[\w-]+\]|\.[*+]|\\x[0-9a-f]{2}|\\?.",
    re.DOTALL,
)
_GROUP = re.compile(r"(?<!\\)\((?:\?:)?([^()]*)\)")
_MOST_DOTS = 8
_WILDCARDS = {".*": "*", "[^.]+": "*", "[^.]*": "*", ".+": "?*"}


def to_regex(glob: str, *, is_topic: bool = False) -> str:
    """Translate a glob. The result has no comma, colon or dollar, which Debezium would parse."""
    return "".join(_to_regex_part(part, is_topic) for part in _GLOB_PART.findall(glob))


def to_table_regex(glob: str, *, is_topic: bool = False) -> str:
    return ("" if "." in glob else _ANY_SCHEMA) + to_regex(glob, is_topic=is_topic)


def _to_regex_part(part: str, is_topic: bool) -> str:
    if len(part) > 1:
        return part.replace("[!", "[^")
    if part in "*?.":
        return {"*": ".*", "?": ".{1}", ".": r"\."}[part]
    if re.fullmatch(r"[\w-]", part, flags=re.ASCII):
        return part
    spelt = f"\\x{ord(part):02x}" if part.isascii() else part
    # A topic has `_` in its place. The character is kept, so that the name can be read back.
    return f"[_{spelt}]" if is_topic else spelt


def to_globs(regex: str, dots: int) -> list[str] | None:
    """Globs for names with this many dots, or None where the expression says more than they can.

    A bare dot is read as the dot that people mean by it.
    """
    globs = [_to_glob(choice, dots) for choice in _choices_of(regex)]
    return None if None in globs else list(filter(None, globs))


def to_every_glob(regex: str, dots: int) -> list[str] | None:
    """Like `to_globs`, for an expression that hides: the globs miss no name that it matches.

    A bare dot may also stand for any other character, and `.*` may reach over dots.
    """
    globs: list[str] = []
    for choice in _choices_of(regex):
        parts = _parts_of(choice)
        if None in map(_to_glob_part, parts) or sum(p.startswith(".") for p in parts) > _MOST_DOTS:
            return None
        if not (spelt := list(_spellings(parts, max(0, dots - parts.count(r"\."))))):
            return None
        globs += spelt
    return list(dict.fromkeys(globs))


def _spellings(parts: list[str], dots: int) -> Iterator[str]:
    """Each way to place this many more dots on the bare dots and in the wildcards."""
    index = next((n for n, part in enumerate(parts) if part.startswith(".")), len(parts))
    head = "".join(filter(None, map(_to_glob_part, parts[:index])))
    if index == len(parts):
        yield from () if dots else (head,)
        return
    if parts[index] == ".":
        choices = [".", "?"]
    else:
        choices = ["*" + ".*" * count for count in range(dots, 0, -1)] + [_WILDCARDS[parts[index]]]
    for choice in choices:
        if (left := dots - choice.count(".")) >= 0:
            yield from (head + choice + tail for tail in _spellings(parts[index + 1 :], left))


def overlap_of(first: str, second: str) -> str | None:
    """A glob for tables that both globs match, in any letter case. It may miss some of them."""
    parts = []
    for one, other in zip(_schema_and_table(first), _schema_and_table(second), strict=True):
        if not (_covers(other, one) or _covers(one, other)):
            return None
        parts.append(one if _covers(other, one) else other)
    return ".".join(parts)


def may_overlap(first: str, second: str) -> bool:
    """False only if no table matches both globs, in any letter case."""
    return all(
        _covers(one, other) or _covers(other, one) or (_is_wild(one) and _is_wild(other))
        for one, other in zip(_schema_and_table(first), _schema_and_table(second), strict=True)
    )


def _schema_and_table(glob: str) -> list[str]:
    return glob.split(".", 1) if "." in glob else ["*", glob]


def _covers(wide: str, narrow: str) -> bool:
    # A `*` of the narrower glob stands for a long run, which only another `*` can match.
    wide, narrow = wide.casefold(), narrow.casefold()
    return wide == narrow or fnmatchcase(narrow.replace("*", "\0" * len(wide)), wide)


def _is_wild(glob: str) -> bool:
    return not set(glob).isdisjoint("*?[")


def _choices_of(regex: str) -> Iterator[str]:
    if group := _GROUP.search(regex):
        if regex.startswith(("*", "+", "?", "{"), group.end()) or group[1].startswith("?"):
            yield regex  # A glob cannot express a repeated group, a look-ahead or a flag.
            return
        for choice in group[1].split("|"):
            yield from _choices_of(regex[: group.start()] + choice + regex[group.end() :])
    else:
        yield from regex.split("|")


def _parts_of(regex: str) -> list[str]:
    bare = regex.removeprefix("^").removesuffix("$").replace(".{1}", "\0")
    return _REGEX_PART.findall(bare)


def _to_glob(regex: str, dots: int) -> str | None:
    parts = [_to_glob_part(part) for part in _parts_of(regex)]
    if None in parts:
        return None
    glob = "".join(filter(None, parts))
    while glob.count(".") < dots and glob.startswith("*"):
        glob = f"*.{glob}"
    if glob.count(".") < dots and glob.endswith("*"):
        glob = glob[:-1] + ".*" * (dots - glob.count("."))
    return glob if glob.count(".") >= dots else None


def _to_glob_part(part: str) -> str | None:
    if part in _WILDCARDS:
        return _WILDCARDS[part]
    if code := re.search(r"\\x(..)", part):
        return chr(int(code[1], 16))
    if part.startswith("[") and len(part) > 1:
        return part.replace("[^", "[!") if part.isascii() else part[-2]
    if part.startswith("\\"):
        return None if part[-1].isalnum() or part[-1] in "*?[" else part[-1]
    return None if part in "*+?{}[]()^$" else part.replace("\0", "?")
