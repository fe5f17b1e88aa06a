"""The page that compares a mirror with its source, and repairs it."""

from functools import partial

from rowtailor.console.core import verification
from rowtailor.console.core.access import Actor
from rowtailor.console.core.console import Instance
from rowtailor.console.core.verification import Verification
from rowtailor.console.pages.advice import for_console
from rowtailor.console.pages.code import show_text
from rowtailor.console.pages.dialogs import confirm
from rowtailor.console.pages.inputs import attempt, button, text_input
from rowtailor.console.pages.labels import to_time
from rowtailor.console.pages.layout import page
from rowtailor.console.pages.lists import data_table
from rowtailor.console.pages.loading import live
from rowtailor.console.pages.pipeline_header import environment_header
from rowtailor.console.pages.remedies import offer_remedies
from rowtailor.console.pages.widgets import box, card, empty_card, loading, notice, pill, text
from rowtailor.diagnostics import to_count
from rowtailor.verify.report import TableReport

_ABOUT = "Compares each mirror with its source, row by row, while both are in use."


@page("/pipelines/{pipeline}/verify", "Verify")
def verify_page(actor: Actor, pipeline: str, environment: str = "") -> None:
    if chosen := environment_header(actor, pipeline, "Verify", environment):
        _VerifyPage(actor, Instance(pipeline, chosen))


class _VerifyPage:
    def __init__(self, actor: Actor, instance: Instance) -> None:
        def start() -> None:
            self._start(table.value.strip() or None)

        self._actor, self._instance = actor, instance
        self._arguments = actor, instance.pipeline, instance.environment
        self._may_act = actor.may(verification.verify)
        if self._may_act:
            with card("Verify", _ABOUT), box("line"):
                table = text_input("Table (all, if empty). Globs work").classes("grow")
                table.on("keydown.enter", lambda: attempt(start))
                button("Verify now", start, "main", "fact_check")
        self._refresh = live(partial(verification.get_verification, *self._arguments), self._show)

    def _start(self, table: str | None, *, repair: bool = False) -> None:
        verification.verify(*self._arguments, table, repair)
        self._refresh()

    def _stop(self) -> None:
        verification.stop_verification(*self._arguments)
        self._refresh()

    def _show(self, found: Verification | None) -> None:
        if found is None:
            empty_card("fact_check", "This version is not verified yet", _ABOUT)
        elif found.is_running:
            with card("Repairing" if found.is_repair else "Comparing"):
                loading(found.log.rpartition("\n")[2] or "Reading the source and the mirror")
                if self._may_act:
                    button("Stop", self._stop, "quiet")
        elif found.tables is None:
            with card("The comparison failed", to_time(found.started_at)):
                show_text(for_console(found.log) or "Its process ended without a word.")
                with box("line"):
                    offer_remedies(self._actor, self._instance, found.log)
        else:
            self._show_verdict(found, found.tables)
            data_table(found.tables, _row, table="1fr", rows="auto", differences="2fr")
            for line in found.log.splitlines():
                if line.endswith("left out."):
                    notice("warn", for_console(line))
                else:
                    text(for_console(line), "small muted")

    def _show_verdict(self, found: Verification, tables: list[TableReport]) -> None:
        when = f"Compared at {to_time(found.started_at)}."
        differences = sum(each.differences for each in tables)
        if asked := sum(each.to_repair for each in tables):
            about = "A running pipeline does that now. Verify again to see the result."
            notice("info", f"Asked for the repair of {to_count(asked, 'row')}.", about)
        elif differences:
            with notice("bad", f"The mirror differs in {to_count(differences, 'row')}.", when):
                if self._may_act:
                    about = "The pipeline sends the rows that differ again, and removes extra ones."
                    repair = partial(self._start, found.table, repair=True)
                    ask = partial(confirm, "Repair the mirror?", "Repair", repair, about)
                    button("Repair", ask, "main", "build")
        elif not tables:
            notice("warn", "No table was compared.", when)
        elif any(each.pending or each.in_snapshot for each in tables):
            notice("warn", "No difference was found, but some rows could not be judged.", when)
        else:
            # Other tables may not have been asked for, or may not be comparable.
            notice("good", f"No row differs in {to_count(len(tables), 'compared table')}.", when)


def _row(report: TableReport) -> None:
    text(f"{report.table} in {report.sink}" if report.sink else report.table, "mono")
    text(f"{report.rows:,}")
    with box("stack tight"):
        with box("line"):
            kinds = ("missing", "extra", "different", "pending")
            counts = {kind: count for kind in kinds if (count := getattr(report, kind))}
            for kind, count in counts.items():
                pill(f"{count:,} {kind}", "warn" if kind == "pending" else "bad")
            if not counts:
                pill("Equal", "good")
        for kind, keys in report.keys.items():
            shown = (" ".join(f"{name}={value}" for name, value in key.items()) for key in keys)
            more = ", …" * (getattr(report, kind) > len(keys))
            text(f"{kind}: {', '.join(shown)}{more}", "mono")
        if report.columns:
            columns = (f"{name} ({count:,})" for name, count in report.columns.items())
            text(f"columns: {', '.join(columns)}", "mono")
        for name, why in report.left_out.items():
            text(f"{name} is left out, since {why}.", "small muted")
        for note in report.notes:
            text(for_console(note), "small muted")
