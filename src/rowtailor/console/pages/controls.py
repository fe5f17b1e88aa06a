"""The input for each kind of value in a form. Each writes to the spec as soon as it changes."""

from contextlib import suppress
from functools import partial
from typing import Any

from nicegui import ui

from rowtailor.console.core import secrets
from rowtailor.console.pages.form_schema import PICKS, Schema, is_path, is_secret
from rowtailor.console.pages.form_state import FormState
from rowtailor.console.pages.inputs import (
    FIELD,
    button,
    chips,
    dropdown,
    icon_button,
    keep_typed_entry,
    text_input,
)
from rowtailor.console.pages.labels import to_words
from rowtailor.console.pages.widgets import box, text
from rowtailor.console.pages.yaml_values import parse_value, to_typed
from rowtailor.diagnostics import RowtailorError, SpecPath


def control(form: FormState, label: str, schema: Schema, path: SpecPath) -> None:
    editor = form.editor
    written = editor.get(path)
    value = schema.get("default") if written is None else written
    if is_secret(schema):
        _secret(form, label, path)
    elif is_path(schema):
        _path(form, label, schema[PICKS], path)
    elif schema.get("type") == "array":
        _multi_select(form, label, schema, path)
    elif schema.get("type") == "boolean":
        switch = ui.switch(label, value=value is True).props("dense")
        switch.on_value_change(lambda event: editor.set(path, event.value))
    elif "enum" in schema and path[-1] == "on_leave":
        _choice_or_default(form, label, schema, path)
    elif "enum" in schema:
        options = {each: to_words(each, str(path[-1])) for each in schema["enum"]}
        select = dropdown(label, options, value if value in schema["enum"] else None)
        select.props("clearable" if schema.get("default", "") is None else "")
        select.on_value_change(lambda event: editor.set(path, event.value))
    elif PICKS in schema:
        picker = form.picker(label, schema[PICKS], path, str(value) if value else None)
        picker.on_value_change(lambda event: editor.set(path, event.value or ""))
    elif "type" not in schema:
        _any_value(form, label, schema, path)
    else:
        shown = "" if value is None else value if isinstance(value, str) else to_typed(value)
        _text_field(form, label, schema, path, str(shown))


def _choice_or_default(form: FormState, label: str, schema: Schema, path: SpecPath) -> None:
    """For an option whose default depends on the sink, which is chosen on a later page."""
    written = form.editor.get(path) or "default"
    options = {each: to_words(each, str(path[-1])) for each in ("default", *schema["enum"])}
    select = dropdown(label, options, written if written in [*options] else None)
    select.on_value_change(
        lambda event: form.editor.set(path, None if event.value == "default" else event.value)
    )


def _text_field(form: FormState, label: str, schema: Schema, path: SpecPath, value: str) -> None:
    def write(typed: str) -> None:
        is_number = schema.get("type") == "integer" and typed.isdecimal() and len(typed) < 20
        is_left_out = not typed and "default" in schema
        form.editor.set(path, int(typed) if is_number else None if is_left_out else typed)

    _with_examples(text_input(label, value).on_value_change(lambda e: write(e.value)), schema)


def _any_value(form: FormState, label: str, schema: Schema, path: SpecPath) -> None:
    """The value keeps its YAML type, so `5` is a number and `"5"` is text."""

    def write(typed: str) -> None:
        form.editor.set(path, parse_value(typed) if typed or "default" not in schema else None)

    value = form.editor.get(path)
    is_null = value is None and path[-1] in form.editor.get_mapping(path[:-1])
    is_blank = (value is None and not is_null) or (value == "" and "default" not in schema)
    field = text_input(label, "" if is_blank else to_typed(value))
    _with_examples(field.on_value_change(lambda event: write(event.value)), schema)


def _with_examples(field: ui.input, schema: Schema) -> None:
    for example in schema.get("examples", ()):
        button(f"Try {example}", partial(field.set_value, example), "quiet")


def _multi_select(form: FormState, label: str, schema: Schema, path: SpecPath) -> None:
    def write(entries: list[str]) -> None:
        values = (written[each] if each in written else parse(each) for each in entries)
        form.editor.set(path, list(values) or None)

    is_any = "type" not in schema["items"] and PICKS not in schema
    parse, spell = (parse_value, to_typed) if is_any else (str, str)
    written = {spell(each): each for each in form.editor.get_list(path)}
    known = schema["items"].get("enum")
    element: ui.select | ui.input_chips
    if PICKS in schema:
        element = form.picker(label, schema[PICKS], path, [*written])
    elif options := known or schema.get("examples", [None])[0]:
        element = ui.select(
            list(dict.fromkeys([*options, *written])),
            label=label,
            value=[*written],
            multiple=True,
            new_value_mode=None if known else "add-unique",
        ).props(f"{FIELD} options-dense use-chips")
        keep_typed_entry(element)
    else:
        element = chips(label, [*written])
    element.on_value_change(lambda event: write(event.value))


def _path(form: FormState, label: str, kind: str, path: SpecPath) -> None:
    """A field of the row, and then any names inside it."""
    segments = [str(each) for each in form.editor.get_list(path)] or [""]

    def write(index: int, name: str | None) -> None:
        segments[index] = name or ""
        form.editor.set(path, [*filter(None, segments)] or [""])

    def draw(index: int) -> ui.element:
        with names:
            field = (
                form.picker(label, kind, path, segments[0] or None)
                if kind == "field_path" and index == 0
                else text_input("Inside it" if index else label, segments[index])
            )
        return field.classes("grow").on_value_change(lambda event: write(index, event.value))

    def nest() -> None:
        segments.append("")
        draw(len(segments) - 1).props("autofocus")

    with box("line top single"):
        names = box("line grow")
        icon_button("subdirectory_arrow_right", "Name a field inside it", nest)
    for index in range(len(segments)):
        draw(index)


def _secret(form: FormState, label: str, path: SpecPath) -> None:
    def use(name: str | None) -> None:
        field.value = ""
        form.secrets.forget(path)
        form.editor.set(path, name and {"env": name})
        describe()

    def type_in(value: str) -> None:
        form.secrets.type(path, value)
        with suppress(RowtailorError):  # Whatever saves the form tries again, and says why.
            form.secrets.store()
        form.editor.on_change()
        describe()

    def describe() -> None:
        place = next(iter(form.editor.get_mapping(path).values()), None)
        if place and not field.value:
            about.text = f"Uses {place}. Type to replace it."
        else:
            about.text = "Stored encrypted, and never shown again."

    field = text_input(label, is_secret=True).on_value_change(lambda event: type_in(event.value))
    with field.add_slot("append"), icon_button("key", "Use a stored secret"), ui.menu():
        with suppress(RowtailorError):  # The session may have ended, which the page says.
            for stored in secrets.list_secrets(form.actor):
                ui.menu_item(stored.name, partial(use, stored.name))
        ui.menu_item("None", partial(use, None))
    about = text("", "small muted")
    describe()


def rule(form: FormState, schema: Schema, path: SpecPath) -> None:
    """A column, one operator and its value, on one line."""
    editor, options = form.editor, schema["properties"]
    operators = {name: to_words(name).lower() for name in options if name != "column"}

    def switch(operator: str) -> None:
        old = next((v for k, v in editor.get_mapping(path).items() if k in operators), None)
        kind = options[operator].get("type")
        kept = old if isinstance(old, list) == (kind == "array") and old is not True else None
        operand: Any = True if kind == "boolean" else kept
        # An operator without a value is left out, since `is: null` would be a valid rule.
        test = {} if operand is None else {operator: operand}
        editor.set(path, {"column": editor.get((*path, "column")) or "", **test})
        draw_value(operator)

    def draw_value(operator: str) -> None:
        with value.clear():
            if options[operator].get("type") != "boolean":
                control(form, "Value", options[operator], (*path, operator))

    chosen = next((name for name in editor.get_mapping(path) if name in operators), "is")
    with box("line top rule"):
        with box("grow"):
            control(form, "Column", options["column"], (*path, "column"))
        dropdown("Test", operators, chosen).classes("grow").on_value_change(
            lambda e: switch(e.value)
        )
        value = box("grow")
    draw_value(chosen)
