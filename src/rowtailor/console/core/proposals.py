"""Works out what a deploy would do: its text, diff, preflight and review."""

from dataclasses import dataclass, replace
from hashlib import sha256

from rowtailor.analysis.changes import Change, Kind
from rowtailor.analysis.check import check_spec, to_diagnostics
from rowtailor.analysis.review import review
from rowtailor.analysis.schemas import captured_by, discover_schemas
from rowtailor.connectors.stdout import StdoutOptions
from rowtailor.console.core.access import Role
from rowtailor.console.core.admission import admit, read_spec
from rowtailor.console.core.catalog import UNSEEN_TABLES
from rowtailor.console.core.clashes import find_clashes, find_foreign_letters
from rowtailor.console.core.connections import (
    Connection,
    connection_in,
    is_private,
    moved,
    with_connection,
    without_adopt,
)
from rowtailor.console.core.console import Console, Site
from rowtailor.console.core.drafts import load_draft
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
from rowtailor.console.core.literals import require_no_literals
from rowtailor.console.core.source_kinds import is_opaque
from rowtailor.console.core.tables import environments
from rowtailor.console.core.texts import rewrite, to_data, to_diff
from rowtailor.diagnostics import Code, Diagnostic, RowtailorError
from rowtailor.events.table import TableSchema
from rowtailor.spec import Spec

_DISCARDED = Diagnostic(
    Code.EVENTS_DISCARDED,
    ("sink",),
    "Nobody reads standard output here, so events are only sampled, and then gone.",
    "Choose another sink, unless this is a trial.",
)
_UNSEEN_CHANGES = Change(Kind.UNKNOWN, None, None, "Without the tables, nothing can be compared.")


@dataclass(frozen=True, slots=True)
class Candidate:
    site: Site
    text: str
    origin: Origin
    from_version: int | None


def choose(
    console: Console,
    pipeline: str,
    version: int | None,
    environment: str | None,
    connection: Connection | None,
) -> Candidate:
    """What to deploy: the draft or an earlier version, adapted to the target environment."""
    if version is None:
        text = load_draft(console, pipeline).text
    elif (earlier := load_version(console, pipeline, version)).status == "deployed":
        text = without_adopt(earlier.proposal.text)
    else:
        cause = f"Version {version} is {earlier.status}, and has never run."
        raise Conflict(cause, "Choose one that was deployed.")

    written = to_data(text).get("environment")
    home = str(written or load_environments(console)[0].name)
    site = Site(pipeline, environment or home)
    if site.environment != home:
        text = moved(text, site.environment, _connection_at(console, site, text, connection))
    else:
        text = text if written else rewrite(text, {("environment",): home})
        text = with_connection(text, connection) if connection else text
    if connection:
        require_no_literals(text)
    origin: Origin = "rollback" if site.environment == home else "promotion"
    return Candidate(site, text, "draft" if version is None else origin, version)


def propose(
    console: Console, candidate: Candidate, role: Role
) -> tuple[Proposal, list[TableSchema]]:
    """The proposal, and the tables that it was checked against."""
    site, text = candidate.site, candidate.text
    environment = console.store.named(Environment, environments, site.environment)
    live = find_live_version(console, site)
    tables: list[TableSchema] = []
    changes: list[Change] = []
    found: list[Diagnostic]
    try:
        _, spec = read_spec(console, site.pipeline, text)
        # The check connects to the source and to a mirror, so the policy comes first.
        unlocked = admit(console, site, spec, role).unlocked()
        found = check_spec(unlocked, state_dir=console.state(site))
        if isinstance(spec.sink, StdoutOptions):
            found.append(spec.locate(_DISCARDED))
        if is_opaque(spec.source):
            found.append(spec.locate(UNSEEN_TABLES))
            changes = [_UNSEEN_CHANGES]
        elif all(each.code is Code.SINK_NOT_OWNED for each in found if each.is_error):
            tables = discover_schemas(unlocked)
            changes = _review(console, live, spec, tables)
            if live is None:
                found += find_foreign_letters(console, site, unlocked)
        if clashes := list(find_clashes(console, site, spec, tables)):
            # Drop the mirror's own error, because its advice to adopt the tables is wrong here.
            found = clashes + [each for each in found if each.code is not Code.SINK_NOT_OWNED]
    except RowtailorError as error:
        found = to_diagnostics(error)
    proposal = Proposal(
        environment=site.environment,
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
    return replace(proposal, fingerprint=sha256(repr(proposal).encode()).hexdigest()), tables


def _connection_at(console: Console, site: Site, text: str, given: Connection | None) -> Connection:
    """The given connection, completed from the version that is live in that environment."""
    live = find_live_version(console, site)
    known = connection_in(without_adopt(live.proposal.text)) if live else None
    if (chosen := given or known) is None:
        cause = f'"{site.pipeline}" has no connection in {site.environment} yet.'
        raise RowtailorError(cause, "Give the connection that it has there.")
    sink = chosen.sink or (known.sink if known else None)
    if not sink and not is_private(to_data(text).get("sink")):
        cause = f'"{site.pipeline}" has no sink in {site.environment} yet, and may not share one.'
        raise RowtailorError(cause, "Give the `sink` that it has there, in `connection`.")
    return Connection(chosen.source, sink)


def _review(
    console: Console, live: Version | None, spec: Spec, tables: list[TableSchema]
) -> list[Change]:
    """Compare with the live version as it was deployed, since that is what consumers expect."""
    if live is None:
        return review(spec, [], spec, captured_by(spec, tables))
    _, old = read_spec(console, live.pipeline, live.proposal.text)
    old_tables = captured_by(old, load_schemas_of(console, live))
    return review(old, old_tables, spec, captured_by(spec, tables))
