"""The wizard: Source, Tables, Transform, Sink and Review, as forms or as YAML."""

from contextlib import suppress
from functools import partial

from nicegui import html, ui

from rowtailor.console.core import alerts, edits
from rowtailor.console.core.access import Actor
from rowtailor.console.core.drafts import get_draft, save_draft
from rowtailor.console.core.environments import list_environments, load_environments
from rowtailor.console.core.errors import Problem
from rowtailor.console.core.sink_paths import as_if_one_sink
from rowtailor.console.core.spec_text import to_data
from rowtailor.console.pages.autosave import Autosaver, SaveStatus
from rowtailor.console.pages.connector_steps import source_step, tables_step
from rowtailor.console.pages.dialogs import confirm
from rowtailor.console.pages.edit_targets import (
    DraftTarget,
    Target,
    VersionTarget,
    find_live_version,
)
from rowtailor.console.pages.editor import Editor
from rowtailor.console.pages.form_state import FormState, focus
from rowtailor.console.pages.inputs import button, dropdown, leave
from rowtailor.console.pages.layout import page, require
from rowtailor.console.pages.preview import PreviewPane
from rowtailor.console.pages.proposal import deploy_panel
from rowtailor.console.pages.sink_step import sink_step
from rowtailor.console.pages.transform_step import TransformStep
from rowtailor.console.pages.validation import LiveValidator
from rowtailor.console.pages.widgets import box, card, heading, notice, show_problem
from rowtailor.diagnostics import RowtailorError, SpecPath, to_path_text

_ICONS = {
    "source": "storage",
    "tables": "table_rows",
    "transform": "tune",
    "sink": "output",
    "review": "fact_check",
}
_STEPS = list(_ICONS)


@page("/pipelines/{pipeline}/edit", "Edit")
def wizard_page(
    actor: Actor, pipeline: str, step: str = "source", fix: int = 0, environment: str = ""
) -> None:
    """`fix` is the id of an alert. The wizard then opens at that alert's first problem.

    For another environment than the draft's, it edits the version that is live there.
    """
    require(actor, save_draft)
    found = (a for a in alerts.list_alerts(actor) if (a.id, a.pipeline) == (fix, pipeline))
    alert = next(found, None)
    environment = alert.environment if alert else environment
    drafted = to_data(get_draft(actor, pipeline).text).get("environment")
    if environment in ("", drafted or list_environments(actor)[0].name):
        wizard = Wizard(DraftTarget(actor, pipeline))
    else:
        wizard = Wizard(VersionTarget(actor, find_live_version(actor, pipeline, environment)))
    if alert and alert.problems:
        wizard.open_at(alert)
    else:
        wizard.open(step if step in _STEPS else "source")


def step_of(path: SpecPath) -> str:
    match as_if_one_sink(path):
        case ("source", "tables" | "exclude_tables", *_):
            return "tables"
        case ("source" | "name" | "environment", *_):
            return "source"
        case ("sink" | "sinks" | "on_drift" | "on_error", *_):
            return "sink"
    return "transform"


class Wizard:
    def __init__(self, target: Target) -> None:
        actor, pipeline = self._actor, self._pipeline = target.actor, target.pipeline
        self._target, self._editor = target, Editor(target.base)
        self._editor.type(target.opened)
        self._form = FormState(actor, self._editor)
        self._validator = LiveValidator(self._form, pipeline, self._report)
        self._step = _STEPS[0]
        self._sink: str | None = None
        """The sink whose own steps the Transform step shows."""
        with heading(pipeline, level=html.h1):
            status = SaveStatus()
            self._as_yaml = ui.switch("YAML", value=bool(self._editor.syntax_problems))
            self._as_yaml.props("dense").on_value_change(self._switch_view)
            button("Close", self._close)
        with box("steps", "nav").props("aria-label=Steps"):
            self._buttons: dict[str, ui.button] = {}
            for step, icon in _ICONS.items():
                if self._buttons:
                    ui.icon("chevron_right")
                self._buttons[step] = button(step.title(), partial(self.go, step), "quiet", icon)
        if isinstance(target, VersionTarget):
            _explain_target(target)
        self._alert_box, self._body = box("stack"), box("stack")
        self._saver = Autosaver(target, self._form, status, self._draw)
        self._editor.on_change = self._edited

    def open(self, step: str) -> None:
        self._saver.catch_up()
        if step == "review" and self._editor.syntax_problems:
            step = _STEPS[0]  # The review has no YAML editor, in which to mend the text.
        self._step, environment = step, self._target.environment
        ui.navigate.history.replace(
            f"?step={step}" + f"&environment={environment}" * bool(environment)
        )
        self._draw()

    def go(self, step: str) -> None:
        if self._editor.syntax_problems:
            raise RowtailorError("The YAML cannot be read yet.", "Mend it, or discard your text.")
        self._confirm_secrets()
        self.open(step)

    def open_at(self, alert: alerts.Alert) -> None:
        self._show_alert(alert)
        place = self._aim_at(alert.problems[0].path)
        self.open(step_of(place))
        for element in self._body.descendants():
            if element.props.get("data-path") == to_path_text(place):
                element.classes("targeted")
        focus(place, ".grid input", block="center")

    def _aim_at(self, path: SpecPath) -> SpecPath:
        """Choose the sink that a path leads into, and give the place of its form."""
        self._sink = str(path[1]) if path[:1] == ("sinks",) and path[1:] else None
        return path[:4] if self._sink else path[:2]

    def _show_alert(self, alert: alerts.Alert) -> None:
        """Show the alert, and offer to start from the live version if the draft differs."""

        def start_from_live() -> None:
            self._editor.replace(live.proposal.text)
            self.open_at(alert)

        live = find_live_version(self._actor, self._pipeline, alert.environment)
        drafted = {"environment": alert.environment} | to_data(self._editor.text)
        with self._alert_box.clear():
            notice("warn", f"{alert.title} in {alert.environment}", alert.message)
            if not self._target.environment and drafted != to_data(live.proposal.text):
                version = f"version {live.number}"
                about = f"The draft is replaced by {version}, with its connection."
                ask = partial(confirm, "Replace the draft?", "Replace", start_from_live, about)
                with notice("info", f"The draft differs from {version}, which runs there."):
                    button(f"Start from {version}", ask)

    def _confirm_secrets(self) -> None:
        with suppress(RowtailorError):  # Saving meets the same error, and shows it.
            self._form.secrets.confirm()

    def _close(self) -> None:
        self._confirm_secrets()
        self._saver.save()
        environment = self._target.environment
        # The browser asks first if anything is not saved.
        ui.navigate.to(
            f"/pipelines/{self._pipeline}" + f"?environment={environment}" * bool(environment)
        )

    def _switch_view(self) -> None:
        if not self._editor.syntax_problems:
            self._confirm_secrets()
            if not self._form.secrets.is_pending:
                # The YAML view connects as one types, so no secret may follow a half-typed host.
                self._form.secrets.forget()
            self._draw()
        elif not self._as_yaml.value:
            self._as_yaml.value = True
            ui.notify("The YAML cannot be read yet.", type="negative")

    def _draw(self) -> None:
        for step, each in self._buttons.items():
            each.props["aria-current"] = "step" if step == self._step else None
        is_yaml = self._as_yaml.value and self._step != "review"
        sinks = [*self._editor.get_mapping(("sinks",))]
        self._sink = self._sink if self._sink in sinks else None
        self._saver.may_redraw = self._step != "review"
        self._validator.pane, self._validator.may_connect = None, is_yaml or self._step != "source"
        with self._body.clear():
            has_preview = is_yaml or self._step == "transform"
            with box("halves" if has_preview else "readable"):
                with box("stack"):
                    self._general = box("stack tight")
                    self._draw_yaml() if is_yaml else self._draw_step()
                    self._draw_footer()
                if has_preview:
                    previewed = self._sink or self._first_with_shared_steps(sinks)
                    self._validator.pane = PreviewPane(self._validator.wake, sinks, previewed)
                    self._validator.pane.offer(self._form.checked.tables)
        self._validator.wake()

    def _first_with_shared_steps(self, sinks: list[str]) -> str | None:
        shared = (each for each in sinks if self._editor.get(("sinks", each, "transforms")) is None)
        return next(iter([*shared, *sinks]), None)

    def _draw_step(self) -> None:
        match self._step:
            case "source":
                self._draw_environment()
                source_step(self._form, self._pipeline)
            case "tables":
                tables_step(self._form, self._pipeline)
            case "transform":
                self._draw_sink_choice()
                TransformStep(self._form, self._sink)
            case "sink":
                sink_step(self._form)
            case _ if self._saver.save():
                self._draw_review()
            case _:
                with notice("warn", "Only a saved draft can be reviewed."):
                    button("Try again", partial(self.go, "review"))

    def _draw_review(self) -> None:
        environment = self._target.environment
        which = {"text": self._editor.text, "environment": environment} if environment else {}
        deploy_panel(self._actor, self._pipeline, self._link_to, **which)

    def _draw_sink_choice(self) -> None:
        def choose(sink: str) -> None:
            self._sink = sink or None
            self._draw()

        if sinks := self._editor.get_mapping(("sinks",)):
            options = {"": "All sinks"} | {name: f"The sink {name}" for name in sinks}
            select = dropdown("Steps for", options, self._sink or "")
            select.on_value_change(lambda event: choose(event.value))

    def _draw_environment(self) -> None:
        if self._target.environment:
            return
        names = [each.name for each in load_environments(self._actor.console)]
        written = self._editor.get(("environment",)) or names[0]
        with card(
            "Environment", "Where this draft is deployed. Versions are promoted to the others."
        ):
            select = dropdown("Environment", names, written if written in names else None)
            select.on_value_change(lambda event: self._editor.set(("environment",), event.value))

    def _draw_yaml(self) -> None:
        with card(
            "YAML", "The same spec as the forms. Press Escape, then Tab, to leave the editor."
        ):
            ui.codemirror(
                self._editor.typed,
                language="YAML",
                indent="  ",
                on_change=lambda e: self._editor.type(e.value),
            )
            self._general = box("stack tight")

    def _draw_footer(self) -> None:
        def advance(step: str) -> None:
            self.go(step)
            ui.run_javascript(f"getHtmlElement({self._buttons[step].id}).focus()")

        index = _STEPS.index(self._step)
        with box("line"):
            if index:
                button("Back", partial(advance, _STEPS[index - 1]))
            ui.space()
            for step in _STEPS[index + 1 : index + 2]:
                button(f"Next: {step.title()}", partial(advance, step), "main")

    def _link_to(self, problem: Problem) -> None:
        def open_step() -> None:
            focus(self._aim_at(problem.path), block="center")
            self.go(step_of(problem.path))

        button("Fix", open_step)

    def _edited(self) -> None:
        self._saver.save_soon()
        self._validator.wake()

    def _report(self, problems: list[Problem]) -> None:
        own = [each for each in problems if step_of(each.path) == self._step]
        unplaced = self._form.show(own)
        with self._general.clear():
            if self._as_yaml.value and self._step != "review":
                for problem in () if self._editor.syntax_problems else problems:
                    show_problem(problem, with_line=True)
            elif self._step in ("transform", "sink"):
                for problem in unplaced:
                    is_in_sink = problem.path[:1] == ("sinks",) and problem.path[1:]
                    with show_problem(problem):
                        if is_in_sink:
                            self._link_to(problem)
        for step, each in self._buttons.items():
            found = {
                p.severity for p in problems if step_of(p.path) == step and p.code != "missing-key"
            }
            tone = "bad" if "error" in found else "warn" if "warning" in found else None
            each.props["data-tone"] = tone
            each.icon = {"bad": "error", "warn": "warning"}.get(tone or "", _ICONS[step])


def _explain_target(target: VersionTarget) -> None:
    def discard() -> None:
        edits.discard_edit(target.actor, target.pipeline, target.environment)
        leave(f"/pipelines/{target.pipeline}?environment={target.environment}")

    message = f"You are editing version {target.number}, which runs in {target.environment}."
    about = "The draft stays as it is. Make the change there too, or the next promotion undoes it."
    with notice("info", message, about):
        ask = partial(confirm, "Discard this edit?", "Discard", discard, "Nothing is deployed.")
        button("Discard this edit", ask)
