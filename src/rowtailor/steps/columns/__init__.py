"""Included, excluded and masked columns."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rowtailor.compiler import kernels, paths
from rowtailor.compiler.flow import Change, Flow
from rowtailor.compiler.step import Hiding, Stage, Step
from rowtailor.diagnostics import Code, SpecPath
from rowtailor.events.documents import parse_document
from rowtailor.events.event import Json, Row
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema, is_glob, is_table_match
from rowtailor.events.table_index import TableIndex
from rowtailor.events.types import ANY, TEXT, FieldType
from rowtailor.options import OneOrMore, Secret, picks
from rowtailor.steps.columns.copies import write_removal_of_copies
from rowtailor.steps.columns.masks import hasher, redactor
from rowtailor.steps.columns.nested_fields import NestedHider
from rowtailor.steps.columns.rules import (
    Action,
    ColumnRule,
    Rules,
    Treatment,
    deciding_rule,
    readings_of,
    split_column_name,
    treatment_by,
)

_DOCUMENT_ID, _ID_IN_KEY = "_id", "id"


def _require_a_table(name: str) -> str:
    if not all(split_column_name(name)):
        raise ValueError(
            f'"{name}" does not name both a table and a column.',
            f"Write schema.table.column, or *.*.{name.strip('.')} for every table.",
        )
    # A name may hold a comma. But a comma-separated list read as one glob would hide nothing.
    if "," in name and is_glob(name) and all("." in part for part in name.split(",")):
        raise ValueError(f'"{name}" is several names in one.', "Write each as an item of the list.")
    if "\\." in name and is_glob(name):
        raise ValueError(f'"{name}" is a regular expression.', "Write a glob, such as *.*.ssn.")
    if "[]" in name or ".**." in name:
        raise ValueError(
            f'"{name}" is no path that Rowtailor can follow.',
            "Name each level, with * for any one field. An array needs no mark of its own.",
        )
    return name


ColumnPattern = Annotated[str, AfterValidator(_require_a_table)]


class Columns(Step):
    """Keeps columns, or their values, away from every later step and from the sink."""

    stage: ClassVar[Stage] = Stage.COLUMNS
    has_full_lineage: ClassVar[bool] = True

    include: Annotated[OneOrMore[ColumnPattern], picks("column")] = Field(default=[])
    """Of the tables that these name, deliver only these columns, and none that is added later."""
    exclude: Annotated[OneOrMore[ColumnPattern], picks("column")] = Field(default=[])
    """Columns to leave out, as `schema.table.column`. Globs work."""
    mask: Annotated[dict[ColumnPattern, Literal["redact", "hash"]], picks("column")] = Field(
        default={}
    )
    """Columns to blank (`redact`), or to replace by a salted SHA-256 (`hash`)."""
    salt: Secret | None = None
    """The salt for `hash`."""

    @model_validator(mode="after")
    def _require_salt(self) -> Self:
        if "hash" in self.mask.values() and self.salt is None:
            raise ValueError(
                "`hash` needs `salt`: without one, short values can be guessed from their hashes.",
                "Add `salt: {env: NAME}` under `columns`.",
            )
        return self

    def entries(self) -> Iterator[tuple[Action, str, SpecPath]]:
        """Each pattern, with what it does and its place under `columns`."""
        yield from (("include", each, ("include", n)) for n, each in enumerate(self.include))
        yield from (("exclude", each, ("exclude", n)) for n, each in enumerate(self.exclude))
        yield from ((method, each, ("mask", each)) for each, method in self.mask.items())

    @property
    def table_patterns(self) -> list[str]:
        return [split_column_name(pattern)[0] for _, pattern, _ in self.entries()]

    @cached_property
    def _index(self) -> TableIndex[tuple[str, ColumnRule]]:
        return TableIndex(
            (table, (table, ColumnRule(action, column, pattern, at)))
            for action, pattern, at in self.entries()
            for table, column in readings_of(pattern, action)
        )

    @cached_property
    def _rules_by_name(self) -> dict[str, Rules]:
        return {}

    def rules_of(self, table: TableSchema | str) -> Rules:
        if isinstance(table, str):
            if table not in self._rules_by_name:
                near = self._index.near(table)
                found = Rules(rule for tables, rule in near if is_table_match(table, tables))
                self._rules_by_name[table] = found
            return self._rules_by_name[table]
        rules = [rule for tables, rule in self._index.near(table) if table.matches(tables)]
        listed = next((rule for rule in rules if rule.action == "include"), None)
        if listed and table.shape == "row":
            # Unwrapped rows have metadata beside their columns, such as the flag of a delete.
            added = filter(paths.is_metadata, table.row.fields)
            rules += (replace(listed, column=name) for name in added)
        return Rules(rules)

    def reads_rows(self, table: TableSchema) -> bool:
        return bool(self.rules_of(table))

    def treatment(self, table: str, column: str) -> Treatment | None:
        """How a column of this name is hidden, if all of it is."""
        return treatment_by(self.rules_of(table), column)

    def excludes(self, table: str, column: str) -> bool:
        return self.treatment(table, column) == "exclude"

    def hiding_in(self, table: TableSchema | str) -> Callable[[str], Hiding]:
        rules = self.rules_of(table)

        def hiding(column: str) -> Hiding:
            if treatment_by(rules, column):
                return Hiding.HIDDEN
            is_entered = any(rule.column[0] != "*" for rule in rules.reaching_into(column))
            return Hiding.PARTLY if is_entered else Hiding.NONE

        return hiding

    def compile(self, flow: Flow) -> None:
        rules = self.rules_of(flow.table)
        if flow.context.is_reshaped:  # The engine has applied the allow-list to the true columns.
            rules = Rules(rule for rule in rules if rule.action != "include")
        if not rules:
            return
        removals = [r if r.action == "include" else replace(r, action="exclude") for r in rules]
        write_removal_of_copies(flow, rules, NestedHider(removals, {}))
        hider = NestedHider(
            rules,
            {method: self._mask(method, ANY, flow)[1] for method in set(self.mask.values())},
            flow.table.hashed,
            may_hold_json_text=not (flow.is_open or flow.table.is_typed),
        )
        _refuse_hidden_key(flow, rules)
        if flow.is_open:
            self._compile_for_documents(flow, rules, hider)
        else:
            self._compile_for_rows(flow, rules, hider)

    def _compile_for_rows(self, flow: Flow, rules: Rules, hider: NestedHider) -> None:
        table = flow.table
        globs = [rule for rule in rules if rule.action == "include" and is_glob(rule.column)]
        for rule in rules if table.is_typed else ():  # Without a schema, nulls may be left out.
            is_named = rule.action == "include" and not is_glob(rule.pattern)
            is_unsent = rule.column in table.omitted or rule.column in table.caveats
            is_nested = "." in rule.column and rule.column.partition(".")[0] in flow.columns
            # Beside a glob, a name only confirms that its column may show, so it may be dropped.
            has_glob = any(r.matches(rule.column) for r in globs)
            if is_named and not (is_unsent or is_nested or has_glob):
                flow.find(rule.column, *rule.at, fix="Take it out of the list.")

        in_key = table.key.fields if table.key else {}
        types = {**in_key, **{name: column.type for name, column in flow.columns.items()}}
        changes: dict[str, Change] = {}
        for name in dict.fromkeys((*types, *sorted(table.omitted), *table.caveats)):
            method = treatment_by(rules, name)
            if method == "exclude":
                _write_exclusion(flow, name, is_in_key=name in in_key)
            elif name not in types:
                continue
            elif method == "hash" and name in table.hashed:
                _note_mask(flow, name, method, self.salt)
            elif method:
                changes[name] = self._mask(method, types[name], flow)
                _note_mask(flow, name, method, self.salt)
            elif (inside := rules.reaching_into(name)) and paths.can_nest(types[name]):
                hide_inside = partial(hider.hidden, path=(name,))
                changes[name] = _pruned(types[name], (name,), hider), hide_inside
            elif inside:
                _refuse_to_enter(flow, rules, name, types[name])
        flow.convert({name: changes[name] for name in changes if name in flow.columns}, changes)

    def _compile_for_documents(self, flow: Flow, rules: Rules, hider: NestedHider) -> None:
        flow.change_images(kernels.edit_objects, hider.hide)
        flow.treatment_of = hider.verdict
        if hider.verdict((_DOCUMENT_ID,)) != "keep" or flow.table.connector != "mongodb":
            hide_key = _text_key_hider(hider) if _has_text_key(flow) else hider.hide
            flow.change_keys(kernels.edit_objects, hide_key)

        named = [r.column for r in rules if not is_glob(r.column) and "." not in r.column]
        for name in dict.fromkeys((*flow.columns, *named)):
            method = treatment_by(rules, name)
            if method == "exclude":
                flow.remove(name, "excluded")
            elif method:
                column = flow.find(name)
                assert column is not None
                type_ = self._mask(method, column.type, flow)[0]
                flow.columns[name] = replace(column, type=type_)
                _note_mask(flow, name, method, self.salt)
                if flow.key and name in flow.key.fields and not _has_text_key(flow):
                    in_key = {name: replace(type_, optional=False)}
                    flow.key = flow.key.with_fields({**flow.key.fields, **in_key})

    def _mask(self, method: str, type_: FieldType, flow: Flow) -> Change:
        if method == "hash" and self.salt is not None:
            salt = self.salt.reveal((*flow.path, "salt")) if flow.context.has_secrets else ""
            return replace(TEXT, optional=type_.optional), hasher(type_, salt.encode())
        return redactor(type_)


def _write_exclusion(flow: Flow, name: str, *, is_in_key: bool) -> None:
    if name not in flow.table.omitted:
        flow.change_images(kernels.drop_field, name)
    if is_in_key:
        flow.change_keys(kernels.drop_field, name)
    flow.remove(name, "excluded")


def _refuse_to_enter(flow: Flow, rules: Rules, name: str, type_: FieldType) -> None:
    """Report rules that name a field inside a column that cannot have fields."""
    listing = [rule for rule in rules.near(name) if rule.action == "include"]
    if rules.listed and not any(rule.matches(name) for rule in listing):
        _write_exclusion(flow, name, is_in_key=False)
    for rule in rules.reaching_into(name) if paths.is_json(type_) else ():
        if rule.column.startswith(f"{name}."):
            message = f'"{name}" of {flow.subject} is JSON, which `columns` does not look into.'
            fix = f'Name all of "{name}", or remove the field inside it with a RemoveFields step.'
            flow.report(Code.HIDES_NOTHING, message, fix, *rule.at)


def _note_mask(flow: Flow, name: str, method: str, salt: Secret | None) -> None:
    if column := flow.columns.get(name):
        masked = column.derived_by(method, method == "hash" and salt)
        flow.columns[name] = replace(masked, is_masked=True)


def _pruned(type_: FieldType, path: tuple[str, ...], hider: NestedHider) -> FieldType:
    """The type of a nested value, once its hidden members are removed or masked."""
    verdict = hider.verdict(path)
    if verdict == "hash":
        return replace(TEXT, optional=type_.optional)
    if verdict == "redact":
        return redactor(type_)[0]
    if verdict == "keep":
        return type_
    if type_.items is not None:
        return replace(type_, items=_pruned(type_.items, (*path, "0"), hider).to_optional())
    members = {
        name: _pruned(member, (*path, name), hider)
        for name, member in type_.fields.items()
        if hider.verdict((*path, name)) != "exclude"
    }
    return type_.with_fields(members).to_optional()


def _has_text_key(flow: Flow) -> bool:
    """Whether the key holds a document's `_id` as Debezium sends it: renamed, as JSON text."""
    key = flow.table.key
    return flow.table.connector == "mongodb" and key is not None and _ID_IN_KEY in key.fields


def _text_key_hider(hider: NestedHider) -> Callable[[Row], None]:
    def hide_key(key: Row) -> None:
        hidden: Json = hider.hidden(parse_document(key[_ID_IN_KEY]), (_DOCUMENT_ID,))
        key[_ID_IN_KEY] = ENCODER.encode(hidden).decode()

    return hide_key


def _refuse_hidden_key(flow: Flow, rules: Rules) -> None:
    """Report a hidden key column, unless it is hashed: only a hash keeps different keys apart."""
    if flow.table.is_partial and flow.context.key_columns:
        return  # The source's key is not delivered.
    for name in (_DOCUMENT_ID,) if _has_text_key(flow) else flow.key_columns:
        method = treatment_by(rules, name)
        inside = [rule for rule in rules.reaching_into(name) if rule.column.startswith(name)]
        blanking = [rule for rule in inside if rule.action != "hash"]
        if method == "hash" or not (method or blanking):
            continue
        rule = deciding_rule(rules, name) if method else blanking[0]
        fix = "Mask it with `hash`, or choose another key under `keys`."
        if rule is None or rule.action == "include":
            fix = "List all of it under `include`, or choose another key under `keys`."
        how = "redacted" if (rule and rule.action) == "redact" else "excluded"
        flow.report(
            Code.KEY_HIDDEN,
            f'"{name}" is in the key of {flow.subject}. If it were {how}, rows would share a key.',
            fix,
            *(rule.at if rule else ("include",)),
        )
