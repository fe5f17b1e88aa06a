"""Forms made from options models, so that a new source, step or sink needs no code here."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from nicegui import ui
from pydantic import BaseModel

from rowtailor.console.core.sink_paths import scope_of
from rowtailor.console.pages import controls
from rowtailor.console.pages.advice import for_console
from rowtailor.console.pages.form_schema import (
    PICKS,
    Schema,
    blank,
    is_list_of_values,
    is_path,
    is_prominent,
    is_secret,
    schema_of,
)
from rowtailor.console.pages.form_state import FormState, focus
from rowtailor.console.pages.inputs import button, dropdown, icon_button, on_commit, text_input
from rowtailor.console.pages.labels import to_summary, to_words
from rowtailor.console.pages.widgets import box, collapsible, text
from rowtailor.diagnostics import SpecPath
from rowtailor.options.urls import URL_PARTS

Redraw = Callable[[], None]


def model_form(
    form: FormState, model: type[BaseModel], path: SpecPath, without: Collection[str] = ()
) -> None:
    form.models[path] = model
    _options(form, schema_of(model), path, without)


def redrawable(draw: Callable[[Redraw], object], classes: str = "stack") -> None:
    """Draw now, and again whenever the function that `draw` is given is called."""
    place = box(classes)

    def redraw() -> None:
        with place.clear():
            draw(redraw)

    redraw()


def option(
    form: FormState, name: str, schema: Schema, path: SpecPath, *, is_titled: bool = True
) -> ui.element:
    """The controls for one option, with its explanation and its problems."""
    is_group = _group_for(schema) is not None
    is_wide = is_group or schema.get("type") == "boolean" or is_list_of_values(schema)
    is_wide = (is_wide and not is_path(schema)) or name in ("url", "call")
    with form.place(path, "stack tight" + " wide" * is_wide) as place:
        about = for_console(to_summary(schema.get("description", "")))
        if is_group and is_titled:
            text(to_words(name), "strong")
        if about and is_group:
            text(about, "small muted")
        _value(form, to_words(name, schema.get(PICKS, "")), schema, path)
        # The label of a step's `tables` says it all.
        if about and not is_group and not is_secret(schema) and schema.get(PICKS) != "table":
            text(about, "small muted")
    return place


def _options(form: FormState, model: Schema, path: SpecPath, without: Collection[str] = ()) -> None:
    written = form.editor.get_mapping(path)
    options = _with_url_or_its_parts(model["properties"], written)
    names = [n for n in options if n not in without and not _is_fixed(n, options[n])]
    names.sort(key=lambda name: options[name].get(PICKS) == "table")
    first = [name for name in names if name in written or is_prominent(name, model)]

    def grid(listed: list[str]) -> None:
        with box("grid"):
            places = {name: option(form, name, options[name], (*path, name)) for name in listed}
        if "dialect" in places:
            _follow_dialect(form, path, places)

    grid(first)
    if rest := [name for name in names if name not in first]:
        with collapsible("More options"):
            grid(rest)


def _with_url_or_its_parts(
    options: dict[str, Schema], written: Collection[str]
) -> dict[str, Schema]:
    """Show a connection's separate fields, or its URL if the YAML already has one."""
    if not is_secret(options.get("url", {})):
        return options
    hidden = {*URL_PARTS} - {*written} if "url" in written else {"url"}
    shown = options | {"url": {"type": "string", "default": None}}
    if "dialect" in options:
        shown["dialect"] = options["dialect"] | {"description": ""}  # Its text is about the URL.
    return {name: each for name, each in shown.items() if name not in hidden}


def _follow_dialect(form: FormState, path: SpecPath, places: dict[str, ui.element]) -> None:
    """Show the fields for a file or a server. One with a value stays, so it can be cleared."""

    def follow() -> None:
        written = form.editor.get_mapping(path)
        for name in places.keys() & {*URL_PARTS, "password"} - {"dialect"}:
            is_for_it = (name == "path") == (written.get("dialect") in ("sqlite", "duckdb"))
            places[name].visible = name in written or (is_for_it and "dialect" in written)

    for select in places["dialect"].descendants():
        if isinstance(select, ui.select):
            select.on_value_change(follow)
    follow()


def _is_fixed(name: str, schema: Schema) -> bool:
    return name == "type" or schema.get("enum") == [schema.get("default")]


def _value(form: FormState, label: str, schema: Schema, path: SpecPath) -> None:
    if group := _group_for(schema):
        redrawable(partial(group, form, label, schema, path), "stack tight")
    else:
        controls.control(form, label, schema, path)


def _group_for(schema: Schema) -> Callable[[FormState, str, Schema, SpecPath, Redraw], None] | None:
    if schema.get("type") == "array":
        return None if is_list_of_values(schema) else _entries
    if schema.get("type") == "object" and not is_secret(schema):
        return _section if "properties" in schema else _mapping
    return None


def _changing(redraw: Redraw, then_at: SpecPath, change: Callable[..., None], *args: Any) -> Redraw:
    """A handler that makes a change, moves the focus to `then_at`, and redraws."""

    def handle() -> None:
        change(*args)
        focus(then_at)
        redraw()

    return handle


def _section(form: FormState, label: str, schema: Schema, path: SpecPath, redraw: Redraw) -> None:
    """An optional nested model."""
    setting = partial(_changing, redraw, path, form.editor.set, path)
    if form.editor.get(path) is None:
        button(f"Set {label}", setting({}), "quiet", "add")
        return
    with box("inset line top single"):
        with box("stack grow"):
            _options(form, schema, path)
        icon_button("close", f"Remove {label}", setting(None))


def _entries(form: FormState, label: str, schema: Schema, path: SpecPath, redraw: Redraw) -> None:
    """A list of models, or of lists."""
    editor, kinds = form.editor, schema["items"].get("oneOf", [schema["items"]])
    items = editor.get_list(path)
    for index in range(len(items)):
        at, keys = (*path, index), editor.get_mapping((*path, index))
        kind = next((k for k in kinds if any(n in keys for n in k.get("required", ()))), kinds[0])
        with form.place(at), box("line top single"):
            with box("stack tight grow"):
                if kind.get("model") == "Rule":
                    controls.rule(form, kind, at)
                elif "properties" in kind:
                    _options(form, kind, at)
                else:
                    _value(form, "Field" if is_path(kind) else label, kind, at)
            icon_button(
                "close", f"Remove entry {index + 1}", _changing(redraw, path, editor.set, at, None)
            )
    with box("line"):
        for kind in kinds:
            item = dict.fromkeys(kind["required"][:1], "") if "required" in kind else blank(kind)
            add = _changing(redraw, (*path, len(items)), editor.insert, path, len(items), item)
            noun = to_words(kind.get("model", "field" if is_path(kind) else "entry"))
            button(f"Add {noun.lower()}", add, "quiet", "add")


def _mapping(form: FormState, label: str, schema: Schema, path: SpecPath, redraw: Redraw) -> None:
    """Names and their values. A name is picked from a list if the option says what it names."""
    editor, kind, values = form.editor, schema.get(PICKS), schema["values"]
    entries, role = editor.get_mapping(path), "choice" if "enum" in values else "becomes"

    def rename(old: str | None, new: str | None) -> None:
        current = editor.get_mapping(path)
        if new and new not in current:
            renamed = {new if name == old else name: value for name, value in current.items()}
            editor.set(path, renamed if old else renamed | {new: blank(values)})
            focus((*path, new), ".value input")
        redraw()

    def name_picker(words: str, name: str | None) -> None:
        select = form.picker(words, str(kind), path, name).classes("grow")
        select.on_value_change(lambda event: rename(name, event.value))

    for name in entries:
        at = (*path, name)
        with form.place(at), box("line top single"):
            with box("line top grow"):
                if kind:
                    name_picker(to_words(kind), name)
                else:
                    text_input("Name", name).props("readonly").classes("grow")
                with box("grow value"):
                    _value(form, to_words(role, kind or ""), values, at)
            icon_button("close", f"Remove {name}", _changing(redraw, path, editor.set, at, None))
    with box("line single"):
        if kind:
            name_picker(f"Pick {'another' if entries else 'a'} {kind}", None)
        else:
            typed = text_input("New name").classes("grow")
            on_commit(typed, partial(rename, None))
            typed.on("keydown.enter", lambda: rename(None, typed.value))
            button("Add", lambda: rename(None, typed.value), "quiet", "add")


def typed_form(
    form: FormState,
    models: dict[str, type[BaseModel]],
    path: SpecPath,
    default: str | None = None,
    without: Collection[str] = (),
) -> None:
    """A source or a sink: its type, and then the form of that type.

    `default` is the type that the spec has where it names none.
    """

    def draw(redraw: Redraw) -> None:
        def switch(new: str) -> None:
            written = form.put_away[*path, tag] = form.editor.get_mapping(path)
            own = form.put_away.get((*path, new)) or {"type": new}
            if path[0] == "sinks":
                own = {k: v for k, v in own.items() if k not in scope_of(own)} | scope_of(written)
            form.editor.set(path, own)
            focus((*path, "type"))
            redraw()

        tag = str(form.editor.get((*path, "type")) or default)
        with form.place((*path, "type")):
            types = {each: to_words(each, "type") for each in models}
            select = dropdown("Type", types, tag if tag in models else None)
            select.on_value_change(lambda event: switch(event.value))
            if tag in models:
                text(to_summary(models[tag].__doc__ or ""), "small muted")
        if tag in models and form.editor.get(path) is not None:
            model_form(form, models[tag], path, without)

    with form.place(path):
        redrawable(draw)
