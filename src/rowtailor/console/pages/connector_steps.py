"""The wizard's Source and Tables steps."""

import asyncio
from collections.abc import Callable
from functools import partial

from nicegui import ui

from rowtailor.console.core import schema_files
from rowtailor.console.core.catalog import ConnectionTest, TableInfo, test_connection
from rowtailor.console.core.source_types import has_catalog, lacks_discovery
from rowtailor.console.pages.dialogs import confirm, require_unchanged
from rowtailor.console.pages.form_schema import by_type
from rowtailor.console.pages.form_state import FormState
from rowtailor.console.pages.forms import Redraw, option, redrawable, typed_form
from rowtailor.console.pages.inputs import button, chips, file_button, text_input
from rowtailor.console.pages.labels import to_age
from rowtailor.console.pages.lists import paged
from rowtailor.console.pages.loading import load_into
from rowtailor.console.pages.widgets import box, card, empty, notice, pill, text
from rowtailor.diagnostics import SpecPath, to_count
from rowtailor.events.table import is_glob, is_table_match
from rowtailor.spec.registry import SOURCES

_TABLES, _EXCLUDED = ("source", "tables"), ("source", "exclude_tables")
_MAX_FILE_BYTES = 2_000_000
_MOST_NAMED = 50


def source_step(form: FormState, pipeline: str) -> None:
    async def test() -> None:
        form.secrets.confirm()
        found = await asyncio.to_thread(test_connection, form.actor, pipeline, form.editor.text)
        with result:
            for problem in found.problems:
                form.explain(problem)
            if not found.problems:
                notice("good", "Connected.", f"It has {to_count(len(found.tables), 'table')}.")

    with card("Source", "Where the changes come from."):
        typed_form(form, by_type(SOURCES), ("source",), without=("tables", "exclude_tables"))
        result = box("stack tight")
        with box("line"):
            button("Test connection", test, icon="cable", errors=result)


def tables_step(form: FormState, pipeline: str) -> None:
    def show(found: ConnectionTest) -> None:
        for problem in found.problems:
            form.explain(problem)
        if found.tables:
            _TablePicker(form, found.tables)
        elif not found.problems:
            empty("table_rows", "No tables", "This user sees no table in this database.")

    source_type = form.editor.get(("source", "type"))
    with card("Tables", "The tables to capture."):
        if lacks_discovery(source_type):
            option(form, "tables", {"type": "array", "items": {"type": "string"}}, _TABLES)
            redrawable(partial(_offer_schema_file, form, pipeline), "stack tight")
        elif has_catalog(source_type):
            fetch = partial(test_connection, form.actor, pipeline, form.editor.text)
            load_into(box("stack"), "Reading the tables", fetch, show)
        elif source_type:
            notice("info", "These events name their own tables, so there are none to choose.")
        else:
            notice("info", "Connect a source first.")


def _offer_schema_file(form: FormState, pipeline: str, redraw: Redraw) -> None:
    def change(action: Callable[..., None], *arguments: str) -> None:
        require_unchanged(found, lambda: [schema_files.get_schema_file(form.actor, pipeline)])
        action(form.actor, pipeline, *arguments)
        form.editor.on_change()
        redraw()

    if found := schema_files.get_schema_file(form.actor, pipeline):
        about = f"Uploaded {to_age(found.updated_at)} by {found.author}."
        with notice("good", f"The schema file has {to_count(len(found.tables), 'table')}.", about):
            remove = partial(change, schema_files.delete_schema_file)
            about = "Nobody has a preview until another is uploaded."
            button("Remove it", partial(confirm, "Remove the file?", "Remove", remove, about))
        text(", ".join(found.tables[:_MOST_NAMED]), "mono muted")
    else:
        about = "`rowtailor discover` makes one from events that were saved with `schemas: true`."
        notice("info", "This database cannot be asked, so its preview needs a schema file.", about)
    upload = partial(change, schema_files.put_schema_file)
    file_button("Upload a schema file", _MAX_FILE_BYTES, lambda _, content: upload(content))


class _TablePicker:
    def __init__(self, form: FormState, tables: list[TableInfo]) -> None:
        self._editor, self._tables = form.editor, tables
        self._boxes: dict[str, ui.checkbox] = {}
        with form.place(_TABLES):
            self._chosen = self._patterns("Captured", _TABLES)
            text("A pattern such as public.* also takes tables that are made later.", "small muted")
        with form.place(_EXCLUDED):
            self._excluded = self._patterns("Exclude tables", _EXCLUDED)
        search = text_input(f"Search {to_count(len(tables), 'table')}").props("type=search")
        search.on_value_change(lambda event: self._list(event.value or ""))
        self._listed = box("stack")
        self._list("")

    def _list(self, query: str) -> None:
        found = [table for table in self._tables if query.lower() in table.name.lower()]
        with self._listed.clear():
            if found:
                paged(found, lambda: box("picks"), self._row)
            else:
                text("No table has this in its name.", "muted")

    def _row(self, table: TableInfo) -> None:
        with box("line"):
            tick = self._boxes[table.name] = ui.checkbox(table.name).props("dense").classes("grow")
            self._sync_checkbox(table.name)
            tick.on_value_change(lambda event: self._tick(table.name, event.value))
            if not table.can_be_captured:
                pill("Needs a replica identity", "warn")
            key = f"key {', '.join(table.key)}" if table.key else "no primary key"
            text(f"{to_count(len(table.columns), 'column')} · {key}", "small muted")

    def _patterns(self, label: str, path: SpecPath) -> ui.input_chips:
        def write(patterns: list[str]) -> None:
            self._editor.set(path, list(patterns) or None)
            self._boxes = {name: tick for name, tick in self._boxes.items() if not tick.is_deleted}
            for name in self._boxes:
                self._sync_checkbox(name)

        written = [str(each) for each in self._editor.get_list(path)]
        return chips(label, written).on_value_change(lambda event: write(event.value))

    def _is_captured(self, name: str) -> bool:
        return bool(_matching(name, self._chosen)) and not _matching(name, self._excluded)

    def _sync_checkbox(self, name: str) -> None:
        self._boxes[name].value = self._is_captured(name)
        self._boxes[name].set_enabled(not any(map(is_glob, _matching(name, self._excluded))))

    def _tick(self, name: str, is_ticked: bool) -> None:
        """A table that a glob takes is left out by excluding it."""
        if is_ticked == self._is_captured(name):
            return
        chosen, excluded = _matching(name, self._chosen), _matching(name, self._excluded)
        if is_ticked and excluded:
            self._excluded.value = [each for each in self._excluded.value if each not in excluded]
        if is_ticked and not chosen:
            self._chosen.value = [*self._chosen.value, name]
        elif not is_ticked and any(map(is_glob, chosen)):
            self._excluded.value = [*self._excluded.value, name]
        elif not is_ticked:
            self._chosen.value = [each for each in self._chosen.value if each not in chosen]


def _matching(name: str, patterns: ui.input_chips) -> list[str]:
    return [pattern for pattern in patterns.value if is_table_match(name, pattern)]
