"""Parses YAML into plain data, and records the line number of each part."""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath
from rowtailor.options import Unquoted
from rowtailor.spec.variables import Variable

MAX_SPEC_BYTES = 2**20
MAX_DEPTH = 50
MAX_WRITTEN_VALUES = 50_000
# These two apply after aliases are expanded.
MAX_VALUES = 200_000
MAX_CHARACTERS = 8 * 2**20

TOO_MANY_BYTES = Diagnostic(
    Code.TOO_LARGE, (), f"A spec may have {MAX_SPEC_BYTES // 2**20} MiB.", "Is this the right file?"
)

_TAG_PREFIX = "tag:yaml.org,2002:"
_KNOWN_TAGS = ("map", "seq", "str", "null", "bool", "int", "float", "timestamp", "value", "merge")
_QUOTE_TEMPLATES = 'Put quotes around the template: "{{ ... }}".'
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_ODD_SPACES = (_NO_BREAK_SPACE, "\N{IDEOGRAPHIC SPACE}")
_ODD_SPACE = (
    "This has a space that YAML takes for a letter, as text copied from a page often does.",
    "Type the line's spaces again.",
)


@dataclass(frozen=True, slots=True)
class SourceMap:
    """Where a spec came from: its file, its folder, and the line of each key and item."""

    file: str | None = None
    folder: Path = field(default_factory=Path.cwd)
    lines: dict[SpecPath, int] = field(default_factory=dict)
    sink: str | None = None
    """The entry of `sinks` that stands in for `sink`."""
    sinks_own: frozenset[str] = frozenset()
    """The sections that this entry replaces."""
    variables: dict[SpecPath, Variable] = field(default_factory=dict)
    """Where each value that is not written out came from."""
    written_environment: str | None = None
    """The one that the spec itself names, which --env may have replaced."""

    def locate(self, diagnostic: Diagnostic) -> Diagnostic:
        """Add the file, and the line of the path or else of its nearest parent."""
        if self.sink is not None:
            path = diagnostic.path
            is_own = bool(path) and path[0] in self.sinks_own
            in_sink = path[1:] if path[:1] == ("sink",) else path if is_own else None
            diagnostic = replace(diagnostic, sink=self.sink, path_in_sink=in_sink)
        path = diagnostic.written_path
        while path and path not in self.lines:
            path = path[:-1]
        return replace(diagnostic, file=self.file, line=diagnostic.line or self.lines.get(path))


class _TooManyValues(Exception):
    pass


class _CountingComposer(Composer):
    """Stops at the limit on values, because even a spec within the size limit can be slow."""

    count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.warn_double_anchors = False  # YAML allows them.
        self.count += 1
        if self.count > MAX_WRITTEN_VALUES:
            raise _TooManyValues
        return super().compose_node(parent, index)


class Document:
    def __init__(self, text: str, source_map: SourceMap) -> None:
        self.diagnostics: list[Diagnostic] = []
        """Errors after which the rest can still be read. Any other raises SpecError."""
        self._source_map = source_map
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.Composer = _CountingComposer
        self._value_count = self._character_count = 0
        try:
            root = self._yaml.compose(text)
        except YAMLError as error:
            raise self._fatal(Code.SYNTAX, *_explain_syntax(error, text.split("\n"))) from None
        except RecursionError:
            raise self._too_deep(None) from None
        except _TooManyValues:
            cause = f"The spec has more than {MAX_WRITTEN_VALUES:,} keys and values."
            raise self._fatal(Code.TOO_LARGE, cause, "Name tables by globs.", None) from None
        source_map.lines[()] = _line_of(root) if root else 1
        self.data = self._read(root, ()) if root else None

    def _read(self, node: Node, path: SpecPath) -> Any:
        self._count(node, len(path))
        if str(node.tag).removeprefix(_TAG_PREFIX) not in _KNOWN_TAGS:
            self._report(path, node, "A value that starts with ! is a tag to YAML.", "Quote it.")
        if isinstance(node, MappingNode):
            return self._read_mapping(node, path)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self._source_map.lines[*path, index] = _line_of(item)
            return [self._read(item, (*path, index)) for index, item in enumerate(node.value)]
        return self._read_scalar(node)

    def _read_mapping(self, node: Node, path: SpecPath, merge_depth: int = 0) -> Any:
        self._count(node, len(path) + merge_depth)
        inherited: dict[str, Any] = {}
        own: dict[str, Node] = {}
        lines: dict[SpecPath, int] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                cause = "YAML reads a value that starts with {{ as a mapping."
                self._report(path, key, cause, _QUOTE_TEMPLATES)
                return ""
            self._count(key, len(path))
            if key.tag == _TAG_PREFIX + "merge":
                for parent in value.value if isinstance(value, SequenceNode) else [value]:
                    if isinstance(parent, MappingNode):
                        merged = self._read_mapping(parent, path, merge_depth + 1)
                        inherited = (merged or {}) | inherited
                    else:
                        self._report(path, key, "`<<` takes a mapping.", "Write `<<: *anchor`.")
            elif key.value.startswith(_ODD_SPACES) or f":{_NO_BREAK_SPACE}" in key.value:
                self._report(path, key, *_ODD_SPACE)
            elif _is_emptied_hiding((*path, key.value), value):
                continue
            elif key.value in own:
                cause = f'"{key.value}" is a duplicate of line {lines[*path, key.value]}.'
                self._report((*path, key.value), key, cause, "Keep one, or join the two.")
            else:
                own[key.value], lines[*path, key.value] = value, _line_of(key)
        self._source_map.lines.update(lines)
        return inherited | {name: self._read(value, (*path, name)) for name, value in own.items()}

    def _read_scalar(self, node: Node) -> Any:
        kind = str(node.tag).removeprefix(_TAG_PREFIX)
        if kind == "null":
            return None
        if kind in ("bool", "int", "float"):
            scalar = Unquoted(node.value)
            try:
                scalar.yaml_value = self._yaml.constructor.construct_object(node)
            except (ValueError, KeyError, IndexError):
                return node.value
            if kind == "float" and node.value[-1] in "0123456789.":
                scalar.yaml_value = Decimal(node.value.replace("_", ""))
            return scalar
        return node.value

    def _count(self, node: Node, depth: int) -> None:
        self._value_count += 1
        self._character_count += len(node.value) if isinstance(node, ScalarNode) else 0
        if depth > MAX_DEPTH:
            raise self._too_deep(_line_of(node))
        if self._value_count > MAX_VALUES or self._character_count > MAX_CHARACTERS:
            cause = (
                f"With its aliases written out, the spec has more than {MAX_VALUES:,} values"
                f" or {MAX_CHARACTERS // 2**20} MiB of text."
            )
            raise self._fatal(Code.TOO_LARGE, cause, "Use fewer aliases.", _line_of(node))

    def _too_deep(self, line: int | None) -> SpecError:
        cause = f"The spec nests more than {MAX_DEPTH} levels deep."
        return self._fatal(Code.TOO_LARGE, cause, "Check for an alias inside its own anchor.", line)

    def _report(self, path: SpecPath, node: Node, cause: str, fix: str) -> None:
        self.diagnostics.append(Diagnostic(Code.SYNTAX, path, cause, fix, line=_line_of(node)))

    def _fatal(self, code: Code, cause: str, fix: str, line: int | None) -> SpecError:
        return SpecError([Diagnostic(code, (), cause, fix, self._source_map.file, line)])


def _is_emptied_hiding(path: SpecPath, value: Node) -> bool:
    """Commenting out an environment's own rules must not remove the spec's, as `null` would."""
    match path:
        case ["environments", _, "columns", *_] | ["environments", _, *_, "transforms"]:
            return value.tag == _TAG_PREFIX + "null" and not value.value
    return False


def _line_of(node: Node) -> int:
    return int(node.start_mark.line) + 1


def _explain_syntax(error: YAMLError, lines: list[str]) -> tuple[str, str, int | None]:
    """The parser's own text quotes the line, which may hold a password, so it is not shown."""
    if not isinstance(error, MarkedYAMLError) or error.problem_mark is None:
        return "The file holds a control character.", "Save it as plain UTF-8 text.", None
    number = error.problem_mark.line + 1
    line = lines[min(number, len(lines)) - 1]
    if "\t" in line:
        return "YAML does not allow a tab here.", "Use spaces instead of tabs.", number
    # The parser may report an odd space one line late.
    for at in (number, number - 1):
        if 0 < at <= len(lines) and any(space in lines[at - 1] for space in _ODD_SPACES):
            return *_ODD_SPACE, at
    if line.startswith("```"):
        return "This is the fence of a Markdown code block.", "Take the ``` lines out.", number
    if "{{" in line or "{%" in line:
        return "YAML cannot read a template without quotes.", _QUOTE_TEMPLATES, number
    if "alias" in f"{error.context} {error.problem}":
        return "A value that starts with * is an alias to YAML.", "Put quotes around it.", number
    cause = ", ".join(filter(None, (error.context, error.problem)))
    return f"This is not valid YAML: {cause}.", "Check the indents, quotes and brackets.", number
