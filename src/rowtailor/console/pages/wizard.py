"""The wizard: Source, Tables, Transform, Sink and Review, as forms or as YAML."""

from functools import partial

from nicegui import html, ui

from rowtailor.console.core import alerts, deployments, versions
from rowtailor.console.core.access import Actor
from rowtailor.console.core.drafts import get_draft, save_draft
from rowtailor.console.core.environments import list_environments
from rowtailor.console.core.errors import Problem, to_problems
from rowtailor.console.core.spec_text import to_data
from rowtailor.console.pages.autosave import Autosaver
from rowtailor.console.pages.connector_steps import sink_step, source_step, tables_step
from rowtailor.console.pages.dialogs import confirm
from rowtailor.console.pages.editor import Editor
from rowtailor.console.pages.form_state import FormState, focus
from rowtailor.console.pages.inputs import attempt, button, dropdown
from rowtailor.console.pages.layout import page, require
from rowtailor.console.pages.preview import PreviewPane
from rowtailor.console.pages.proposal import deploy_panel
from rowtailor.console.pages.transform_step import TransformStep
from rowtailor.console.pages.validation import LiveValidator
from rowtailor.console.pages.widgets import box, card, heading, notice, show_problem, text
from rowtailor.diagnostics import RowtailorError, SpecError, SpecPath, to_path_text

_ICONS = {
    "source": "storage",
    "tables": "table_rows",
    "transform": "tune",
    "sink": "output",
    "review": "fact_check",
}
_STEPS = list(_ICONS)


@page("/pipelines/{pipeline}/edit", "Edit")
def wizard_page(actor: Actor, pipeline: str, step: str = "source", fix: int = 0) -> None:
    """`fix` is the id of an alert. The wizard then opens at that alert's first problem."""
    require(actor, save_draft)
    wizard = Wizard(actor, pipeline)
    alert = next(
        (a for a in alerts.list_alerts(actor) if (a.id, a.pipeline) == (fix, pipeline)), None
    )
    if alert and alert.problems:
        wizard.open_at(alert)
    else:
        wizard.go(step if step in _STEPS else "source")


def step_of(path: SpecPath) -> str:
    match path:
        case ("source", "tables", *_):
            return "tables"
        case ("source" | "name" | "environment", *_):
            return "source"
        case ("sink" | "on_drift" | "on_error", *_):
            return "sink"
    return "transform"


class Wizard:
    def __init__(self, actor: Actor, pipeline: str) -> None:
        draft = get_draft(actor, pipeline)
        self._actor, self._pipeline = actor, pipeline
        self._editor = Editor(draft.text, self._edited)
        self._form = FormState(actor, self._editor)
        self._validator = LiveValidator(self._form, pipeline, self._report)
        self._step = _STEPS[0]
        self._syntax: list[Problem] = []
        with heading(pipeline, level=html.h1):
            self._status = text("Draft saved", "small muted").props("role=status")
            self._as_yaml = ui.switch("YAML", on_change=self._switch_view).props("dense")
            button("Close", self._close)
        with box("steps", "nav").props("aria-label=Steps"):
            self._buttons: dict[str, ui.button] = {}
            for step, icon in _ICONS.items():
                if self._buttons:
                    ui.icon("chevron_right")
                self._buttons[step] = button(step.title(), partial(self.go, step), "quiet", icon)
        self._alert_box = box("stack")
        self._saver = Autosaver(actor, draft, self._editor, self._set_status, self._draw)
        self._body = box("stack")

    def go(self, step: str) -> None:
        self._leave()
        self._step = step
        ui.navigate.history.replace(f"?step={step}")
        self._draw()

    def open_at(self, alert: alerts.Alert) -> None:
        path = alert.problems[0].path
        self._show_alert(alert)
        self.go(step_of(path))
        for element in self._body.descendants():
            if element.props.get("data-path") == to_path_text(path[:2]):
                element.classes("targeted")
        focus(path[:2], ".grid input", block="center")

    def _show_alert(self, alert: alerts.Alert) -> None:
        """Show the alert, and offer to start from the live version if the draft differs."""

        def start_from_live() -> None:
            self._editor.replace(live.proposal.text)
            self._alert_box.clear()
            self.open_at(alert)

        overviews = deployments.list_overviews(self._actor, self._pipeline)
        running = {each.deployment.environment: each.deployment.version for each in overviews}
        if (number := running.get(alert.environment)) is None:
            return
        live = versions.get_version(self._actor, self._pipeline, number)
        drafted = {"environment": list_environments(self._actor)[0].name} | to_data(
            self._editor.text
        )
        with self._alert_box:
            notice("warn", f"{alert.title} in {alert.environment}", alert.message)
            if drafted != to_data(live.proposal.text):
                about = f"The draft is replaced by version {number}, with its connection."
                ask = partial(confirm, "Replace the draft?", "Replace", start_from_live, about)
                with notice("info", f"The draft differs from version {number}, which runs there."):
                    button(f"Start from version {number}", ask)

    def _leave(self) -> None:
        if self._syntax:
            raise RowtailorError("The YAML cannot be read yet.", self._syntax[0].message)
        self._form.store_secrets()
        self._saver.save()

    def _close(self) -> None:
        self._leave()
        if self._saver.save():
            ui.navigate.to(f"/pipelines/{self._pipeline}")

    async def _switch_view(self) -> None:
        if not self._syntax:
            await attempt(self._form.store_secrets)
            self._draw()
        elif not self._as_yaml.value:
            self._as_yaml.value = True
            ui.notify("The YAML cannot be read yet.", type="negative")

    def _draw(self) -> None:
        for step, each in self._buttons.items():
            each.props["aria-current"] = "step" if step == self._step else None
        is_yaml = self._as_yaml.value and self._step != "review"
        self._validator.pane, self._validator.may_connect = None, is_yaml or self._step != "source"
        with self._body.clear():
            has_preview = is_yaml or self._step == "transform"
            with box("halves" if has_preview else "readable"):
                with box("stack"):
                    self._general = box("stack tight")
                    self._draw_yaml() if is_yaml else self._draw_step()
                    self._draw_footer()
                if has_preview:
                    self._validator.pane = PreviewPane(self._validator.wake)
                    self._validator.pane.offer(self._form.checked.tables)
        self._validator.wake()

    def _draw_step(self) -> None:
        match self._step:
            case "source":
                self._draw_environment()
                source_step(self._form, self._pipeline)
            case "tables":
                tables_step(self._form, self._pipeline)
            case "transform":
                TransformStep(self._form)
            case "sink":
                sink_step(self._form)
            case _ if self._saver.save():
                deploy_panel(self._actor, self._pipeline, locate=self._link_to)
            case _:
                notice("warn", "Only a saved draft can be reviewed.")

    def _draw_environment(self) -> None:
        names = [each.name for each in list_environments(self._actor)]
        written = self._editor.get(("environment",)) or names[0]
        with card(
            "Environment", "Where this draft is deployed. Versions are promoted to the others."
        ):
            select = dropdown("Environment", names, written if written in names else None)
            select.on_value_change(lambda event: self._editor.set(("environment",), event.value))

    def _draw_yaml(self) -> None:
        def read(typed: str) -> None:
            try:
                self._editor.replace(typed)
            except SpecError as error:
                self._syntax = to_problems(error.diagnostics)
                self._set_status("Not saved")
                self._report([])

        with card(
            "YAML", "The same spec as the forms. Press Escape, then Tab, to leave the editor."
        ):
            ui.codemirror(
                self._editor.text, language="YAML", indent="  ", on_change=lambda e: read(e.value)
            )
            self._general = box("stack tight")

    def _draw_footer(self) -> None:
        def advance(step: str) -> None:
            self.go(step)
            self._buttons[step].run_method("$el.focus")

        index = _STEPS.index(self._step)
        with box("line"):
            if index:
                button("Back", partial(advance, _STEPS[index - 1]))
            ui.space()
            for step in _STEPS[index + 1 : index + 2]:
                button(f"Next: {step.title()}", partial(advance, step), "main")

    def _link_to(self, problem: Problem) -> None:
        def open_step() -> None:
            focus(problem.path[:2], block="center")
            self.go(step_of(problem.path))

        button("Fix", open_step)

    def _set_status(self, status: str) -> None:
        """Invalid YAML never reaches the editor, so it is unsaved even if the editor's text is."""
        self._status.text = "Not saved" if self._syntax else status

    def _edited(self) -> None:
        self._syntax = []
        self._set_status("Saving…")
        self._validator.wake()

    def _report(self, problems: list[Problem]) -> None:
        own = [each for each in problems if step_of(each.path) == self._step]
        unplaced = self._form.show(own)
        with self._general.clear():
            if self._as_yaml.value and self._step != "review":
                for problem in self._syntax or problems:
                    show_problem(problem, with_line=True)
            elif self._step == "transform":
                for problem in unplaced:
                    show_problem(problem)
        for step, each in self._buttons.items():
            found = {
                p.severity for p in problems if step_of(p.path) == step and p.code != "missing-key"
            }
            tone = "bad" if "error" in found else "warn" if "warning" in found else None
            each.props["data-tone"] = tone
            each.icon = {"bad": "error", "warn": "warning"}.get(tone or "", _ICONS[step])
