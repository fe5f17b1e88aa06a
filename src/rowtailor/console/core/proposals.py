"""Works out what a deploy would do: its text, diff, preflight and review."""

from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256

from rowtailor.analysis.changes import Change, Kind
from rowtailor.analysis.check import check_schemas, check_spec, merge, to_diagnostics
from rowtailor.analysis.custom_code import check_calls
from rowtailor.analysis.review import review, review_sinks
from rowtailor.analysis.schemas import captured_by, discover_schemas
from rowtailor.connectors.stdout import StdoutOptions
from rowtailor.console.core.access import Role
from rowtailor.console.core.admission import admit, read_spec, spec_of
from rowtailor.console.core.catalog import UNSEEN_TABLES, UPLOADED_TABLES
from rowtailor.console.core.connections import (
    Connection,
    connection_in,
    for_environment,
    is_private,
    with_connection,
    without_adopt,
)
from rowtailor.console.core.console import Console, Instance
from rowtailor.console.core.drafts import Draft, load_draft
from rowtailor.console.core.environments import Environment, load_environments
from rowtailor.console.core.errors import Conflict, to_problems
from rowtailor.console.core.history import (
    Origin,
    Proposal,
    Version,
    find_live_version,
    load_schemas_of,
    load_version,
)
from rowtailor.console.core.plaintext_secrets import refuse_plaintext_secrets
from rowtailor.console.core.processes import variables_for
from rowtailor.console.core.schema_files import load_uploaded_tables
from rowtailor.console.core.sink_conflicts import find_foreign_dead_letters, find_sink_conflicts
from rowtailor.console.core.sink_logins import try_sink_logins
from rowtailor.console.core.sink_paths import sinks_in
from rowtailor.console.core.source_types import lacks_discovery
from rowtailor.console.core.spec_text import rewrite, to_data, to_diff
from rowtailor.console.core.tables import environments
from rowtailor.diagnostics import Code, Diagnostic, RowtailorError
from rowtailor.events.table import TableSchema
from rowtailor.spec.model import Spec

_DISCARDED = Diagnostic(
    Code.EVENTS_DISCARDED,
    ("sink",),
    "Nobody reads standard output here, so events are only sampled, and then gone.",
    "Choose another sink, unless this is a trial.",
)
_UNSEEN_CHANGES = Change(Kind.UNKNOWN, None, None, "Without the tables, nothing can be compared.")


@dataclass(frozen=True, slots=True)
class Candidate:
    instance: Instance
    text: str
    origin: Origin
    from_version: int | None
    draft: Draft | None = None
    """The draft, if the text is made from that."""


def choose_candidate(
    console: Console,
    pipeline: str,
    version: int | None,
    environment: str | None,
    connection: Connection | None,
    text: str | None = None,
) -> Candidate:
    """What to deploy: `text`, a version or the draft, adapted to the target environment."""
    draft = None
    if text is not None:
        if version is not None:
            raise RowtailorError("A deploy takes `text` or `version`.", "Leave one of them out.")
        load_draft(console, pipeline)
        refuse_plaintext_secrets(text)
    elif version is None:
        draft = load_draft(console, pipeline)
        text = draft.text
    elif (earlier := load_version(console, pipeline, version)).status == "deployed":
        text = without_adopt(earlier.proposal.text)
    else:
        cause = f"Version {version} is {earlier.status}, and has never run."
        raise Conflict(cause, "Choose one that was deployed.")

    written = to_data(text).get("environment")
    home = str(written or load_environments(console)[0].name)
    instance = Instance(pipeline, environment or home)
    if instance.environment != home:
        connection_there = _connection_at(console, instance, text, connection)
        text = for_environment(text, instance.environment, connection_there)
    else:
        text = text if written else rewrite(text, {("environment",): home})
        text = with_connection(text, connection) if connection else text
    if connection:
        refuse_plaintext_secrets(text)
    origin: Origin = "rollback" if instance.environment == home else "promotion"
    return Candidate(instance, text, "draft" if version is None else origin, version, draft)


def propose(
    console: Console, candidate: Candidate, role: Role
) -> tuple[Proposal, list[TableSchema]]:
    """The proposal, and the tables that it was checked against."""
    instance, text = candidate.instance, candidate.text
    environment = console.store.named(Environment, environments, instance.environment)
    live = find_live_version(console, instance)
    try:
        found, changes, tables = _preflight(console, candidate, role, live)
    except RowtailorError as error:
        found, changes, tables = to_diagnostics(error), [], []
    proposal = Proposal(
        environment=instance.environment,
        origin=candidate.origin,
        from_version=candidate.from_version,
        replaces=live.number if live else None,
        text=text,
        diff=to_diff(live.proposal.text if live else "", text),
        problems=to_problems(found),
        changes=changes,
        needs_approval=environment.needs_approval,
        fingerprint="",
    )
    # A table's count of rows may change between the proposal and its approval.
    steady = [replace(c, message="") if c.kind is Kind.SNAPSHOT else c for c in changes]
    fingerprint = sha256(repr(replace(proposal, changes=steady)).encode()).hexdigest()
    return replace(proposal, fingerprint=fingerprint), tables


def _preflight(
    console: Console, candidate: Candidate, role: Role, live: Version | None
) -> tuple[list[Diagnostic], list[Change], list[TableSchema]]:
    instance = candidate.instance
    _, spec = read_spec(console, instance.pipeline, candidate.text)
    # The checks connect to the source and the sinks, and import code, so the policy comes first.
    admitted = admit(console, instance, spec, role)
    with_secrets, sinks = admitted.with_secrets(), spec.for_each_sink()
    found = check_spec(with_secrets, state_dir=console.state(instance))
    found += check_calls(spec, variables_for(console, admitted))
    found += [each.locate(_DISCARDED) for each in sinks if isinstance(each.sink, StdoutOptions)]
    tables: list[TableSchema] = []
    changes: list[Change] = []
    if lacks_discovery(spec.source):
        tables = load_uploaded_tables(console, instance.pipeline)
        found += merge([check_schemas(each, tables) for each in sinks]) if tables else []
        found.append(spec.locate(UPLOADED_TABLES if tables else UNSEEN_TABLES))
        can_compare = tables and not any(each.is_error for each in found)
        changes = _review(console, live, spec, tables) if can_compare else [_UNSEEN_CHANGES]
    elif all(each.code is Code.SINK_NOT_OWNED for each in found if each.is_error):
        tables = discover_schemas(with_secrets)
        changes = _review(console, live, spec, tables)
        if live is None:
            found += find_foreign_dead_letters(console, instance, with_secrets)
    if conflicts := list(find_sink_conflicts(console, instance, spec, tables)):
        # Drop the mirror's own error, because its advice to adopt the tables is wrong here.
        found = conflicts + [each for each in found if each.code is not Code.SINK_NOT_OWNED]
    if not any(each.is_error for each in found):
        has_tables = bool(tables) and not lacks_discovery(spec.source)
        found += try_sink_logins(with_secrets, has_tables=has_tables)
    return found, changes, tables


def _connection_at(
    console: Console, instance: Instance, text: str, given: Connection | None
) -> Connection:
    """The given connection, completed from the version that is live in that environment."""
    pipeline, environment = instance.pipeline, instance.environment
    live = find_live_version(console, instance)
    known = connection_in(without_adopt(live.proposal.text)) if live else None
    if (chosen := given or known) is None:
        cause = f'"{pipeline}" has no connection in {environment} yet.'
        raise RowtailorError(cause, "Give the connection that it has there.")
    sink = chosen.sink or (known.sink if known else None)
    sinks = ((known.sinks if known else None) or {}) | (chosen.sinks or {})
    for path, own in sinks_in(to_data(text)).items():
        if not (sinks.get(str(path[1])) if path[1:] else sink) and not is_private(own):
            name = " ".join(("sink", *map(str, path[1:])))
            cause = f'"{pipeline}" has no {name} in {environment} yet, and may not share one.'
            raise RowtailorError(cause, f"Give the `{path[0]}` that it has there, in `connection`.")
    return Connection(chosen.source, sink, sinks)


def _review(
    console: Console, live: Version | None, spec: Spec, tables: list[TableSchema]
) -> list[Change]:
    """Compare with the live version as it was deployed, since that is what consumers expect."""
    if live is None:
        return [
            replace(change, sink=each.sink_name)
            for each in spec.for_each_sink()
            for change in review(each, [], each, captured_by(each, tables))
        ]
    old_tables = partial(captured_by, discovered=load_schemas_of(console, live))
    new_tables = partial(captured_by, discovered=tables)
    return review_sinks(spec_of(console, live), old_tables, spec, new_tables)
