"""What a spec tells its source and its sink."""

from pathlib import Path

from rowtailor.capture.source import Pipeline, SourceOptions
from rowtailor.capture.state import PipelineState
from rowtailor.capture.state_store import StateStore
from rowtailor.connectors.mirror.options import KeepsRows, TableSinkOptions
from rowtailor.connectors.registry import load_connector
from rowtailor.connectors.sink import SinkContext
from rowtailor.diagnostics import Code, Diagnostic, SpecError
from rowtailor.events.source_identity import SourceInfo
from rowtailor.options.urls import UrlOptions
from rowtailor.spec.model import Spec
from rowtailor.spec.state_directory import state_directory_of
from rowtailor.steps.java import engine_steps


def pipeline_of(spec: Spec, state_dir: Path | None = None) -> tuple[SourceOptions, Pipeline]:
    if spec.source is None:
        fix = "Add it, or shape saved events with `rowtailor apply`."
        problem = Diagnostic(Code.MISSING_KEY, ("source",), "`source` is missing.", fix)
        raise SpecError([spec.locate(problem)])
    directory = state_directory_of(spec, state_dir)
    store = _open_database(spec, directory)
    state = PipelineState(directory, store=store, environment=spec.environment or "")
    state, specs = state.of_sink(spec.sink_name), spec.for_each_sink()
    java = tuple(engine_steps(specs[0].steps()))
    # Decimals are read as text if any sink wants that, since bytes can be made of text.
    values = max((each.values for each in specs), key=lambda each: each.decimals != "bytes")
    source = spec.source
    if isinstance(source, UrlOptions):
        try:
            source = source.with_url_read(("source",))
        except SpecError as error:
            raise SpecError([*map(spec.locate, error.diagnostics)]) from None
    return source, Pipeline(
        spec.name,
        spec.environment,
        spec.columns,
        values,
        state,
        spec.keys,
        java,
        hiding_in=spec.hiding_in,
        is_for_mirror=any(isinstance(each.sink, KeepsRows) for each in specs),
        is_for_log=not all(isinstance(each.sink, TableSinkOptions) for each in specs),
    )


def _open_database(spec: Spec, directory: Path) -> StateStore | None:
    if spec.state is None:
        return None
    name = "@".join(filter(None, (spec.name, spec.environment)))
    try:
        return spec.state.open(name, spec.source_map.folder, directory)
    except SpecError as error:
        raise SpecError([*map(spec.locate, error.diagnostics)]) from None


def sink_context_of(spec: Spec, state: PipelineState | None = None) -> SinkContext:
    is_in_order = not (spec.source and spec.source.is_shared)
    source = None
    if spec.source:
        type_, patterns = getattr(spec.source, "type", ""), spec.source.table_patterns
        source = SourceInfo(type_, patterns, lambda: load_connector(*pipeline_of(spec)).identify())
    place = spec.name, spec.environment, spec.source_map.folder
    own = state if is_in_order else None
    shaping = spec.columns, spec.transforms, spec.config
    fence = state.store.fence if state else None
    return SinkContext(*place, is_in_order, source, *shaping, own, spec.sink_name, fence)
