"""Deploying, promoting and rolling back. Each creates an immutable version."""

from dataclasses import asdict

from sqlalchemy import Connection as Transaction
from sqlalchemy import func, select

from rowtailor.console.core import tables
from rowtailor.console.core.access import Actor, Role, action
from rowtailor.console.core.connections import Connection
from rowtailor.console.core.console import Console, Instance
from rowtailor.console.core.drafts import forget_known, get_draft, note_known, require_known
from rowtailor.console.core.edits import discard_deployed
from rowtailor.console.core.errors import Conflict, Denied, to_error
from rowtailor.console.core.history import (
    Proposal,
    Status,
    Version,
    belongs_to,
    load_version,
    load_versions,
)
from rowtailor.console.core.proposals import Candidate, choose_candidate, propose
from rowtailor.console.core.spec_text import to_diff
from rowtailor.console.core.tables import deployments, now
from rowtailor.formats.schema_file import to_schema_file


def _to_details(version: Version) -> dict[str, object]:
    details = {"environment": version.environment, "version": version.number}
    origin = version.proposal.from_version
    return details | {"status": version.status} | ({"from_version": origin} if origin else {})


@action(Role.EDITOR)
def preflight(
    actor: Actor,
    pipeline: str,
    version: int | None = None,
    environment: str | None = None,
    connection: Connection | None = None,
    text: str | None = None,
) -> Proposal:
    """What `deploy` would do with the same arguments. Nothing is changed."""
    candidate = choose_candidate(actor.console, pipeline, version, environment, connection, text)
    if candidate.draft:
        note_known(actor.console, actor.name, candidate.draft)
    return propose(actor.console, candidate, actor.role)[0]


@action(Role.EDITOR, changes=True, audits=_to_details)
def deploy(
    actor: Actor,
    pipeline: str,
    version: int | None = None,
    environment: str | None = None,
    connection: Connection | None = None,
    seen: str | None = None,
    note: str = "",
    text: str | None = None,
) -> Version:
    """Deploy the draft, roll back to `version`, or promote `version` to `environment`.

    The first promotion to an environment needs its `connection`: the source and the sink that it
    has there. Where preflight has warnings, `seen` must be its fingerprint. The new version is
    pending where it needs approval. `text` is deployed in place of the draft, which stays as it is.

    Without `seen`, the draft is refused if someone else has changed it since the caller's own save
    or preflight.
    """
    candidate = choose_candidate(actor.console, pipeline, version, environment, connection, text)
    if candidate.draft and seen is None:
        require_known(actor.console, actor.name, candidate.draft)
    proposal, schemas = propose(actor.console, candidate, actor.role)
    if proposal.is_blocked:
        raise to_error(proposal.problems)
    if seen is None and proposal.problems:
        raise Conflict("Preflight has warnings.", "Read them, and give its fingerprint as `seen`.")
    if seen not in (None, proposal.fingerprint):
        raise Conflict("Something has changed since that preflight.", "Look at it again.")

    newest = select(func.max(tables.versions.c.number)).filter_by(pipeline=pipeline)
    with actor.console.store.transaction() as transaction:
        number = (transaction.scalar(newest) or 0) + 1
        row = tables.versions.insert().values(
            pipeline=pipeline,
            number=number,
            environment=proposal.environment,
            author=actor.name,
            note=note,
            proposal=proposal,
            schemas=to_schema_file(schemas),
            status="pending" if proposal.needs_approval else "deployed",
        )
        transaction.execute(row)
        if not proposal.needs_approval:
            _go_live(actor.console, transaction, candidate.instance, number, proposal)
    if candidate.draft:
        forget_known(actor.console, actor.name, pipeline)
    made = load_version(actor.console, pipeline, number)
    if made.status == "deployed":
        discard_deployed(actor.console, made)
    return made


@action(Role.EDITOR, changes=True, audits=_to_details)
def approve(
    actor: Actor, pipeline: str, version: int, comment: str = "", seen: str | None = None
) -> Version:
    """Deploy someone else's pending version, if it would still do exactly what it says.

    `seen` is the fingerprint of the version that was read.
    """
    pending = _load_seen(actor.console, pipeline, version, seen)
    if pending.author == actor.name:
        raise Denied("You are this version's author.", "Ask someone else to approve it.")
    asked, instance = pending.proposal, pending.instance
    candidate = Candidate(instance, asked.text, asked.origin, asked.from_version)
    # Custom code needs an expert as its author, but any editor may approve it.
    current, _ = propose(actor.console, candidate, Role.EXPERT)
    with actor.console.store.transaction() as transaction:
        _decide(transaction, actor, pending, "deployed", comment)
        _require_live(transaction, instance, asked.replaces)
        if current.is_blocked:
            raise to_error(current.problems)
        if (current.problems, current.changes) != (asked.problems, asked.changes):
            cause = "The tables have changed, and this request no longer says what would happen."
            raise Conflict(cause, "Reject it, and have it deployed anew.")
        _go_live(actor.console, transaction, instance, version, asked)
    discard_deployed(actor.console, pending)
    return load_version(actor.console, pipeline, version)


@action(Role.EDITOR, changes=True, audits=_to_details)
def reject(
    actor: Actor, pipeline: str, version: int, comment: str = "", seen: str | None = None
) -> Version:
    """Turn a pending version down, or withdraw one's own."""
    pending = _load_seen(actor.console, pipeline, version, seen)
    with actor.console.store.transaction() as transaction:
        _decide(transaction, actor, pending, "rejected", comment)
    return load_version(actor.console, pipeline, version)


@action(Role.VIEWER)
def list_versions(actor: Actor, pipeline: str) -> list[Version]:
    """A pipeline's versions in all environments, newest first."""
    get_draft(actor, pipeline)
    return load_versions(actor.console, tables.versions.c.pipeline == pipeline)


@action(Role.VIEWER)
def list_approvals(actor: Actor) -> list[Version]:
    """The versions that wait for approval."""
    return load_versions(actor.console, tables.versions.c.status == "pending")


@action(Role.VIEWER)
def get_version(actor: Actor, pipeline: str, version: int) -> Version:
    """One version, with its YAML, diff, preflight and review."""
    return load_version(actor.console, pipeline, version)


@action(Role.VIEWER)
def diff_versions(actor: Actor, pipeline: str, version: int, since: int) -> str:
    """A unified diff between any two versions."""
    old, new = (load_version(actor.console, pipeline, each) for each in (since, version))
    return to_diff(old.proposal.text, new.proposal.text)


def _load_seen(console: Console, pipeline: str, number: int, seen: str | None) -> Version:
    """A pipeline that is deleted and made again numbers its versions from 1 again."""
    version = load_version(console, pipeline, number)
    if seen not in (None, version.proposal.fingerprint):
        cause = f'This is not the version {number} of "{pipeline}" that you have read.'
        raise Conflict(cause, "The pipeline may have been made anew. Look at it again.")
    return version


def _decide(
    transaction: Transaction, actor: Actor, version: Version, status: Status, comment: str
) -> None:
    which = {"pipeline": version.pipeline, "number": version.number, "status": "pending"}
    decision = {"status": status, "reviewer": actor.name, "comment": comment}
    update = tables.versions.update().filter_by(**which).values(decision)
    if not transaction.execute(update).rowcount:
        raise Conflict(f"Version {version.number} waits for no approval.", "Look at it again.")


def _require_live(transaction: Transaction, instance: Instance, replaces: int | None) -> None:
    """Fail unless the live version is still the one that the proposal was compared with."""
    here = belongs_to(deployments, instance)
    live = transaction.scalar(select(deployments.c.version).where(here).with_for_update())
    if live != replaces:
        cause = f"Another version went live in {instance.environment} since this one was reviewed."
        raise Conflict(cause, "Deploy it anew.")


def _go_live(
    console: Console,
    transaction: Transaction,
    instance: Instance,
    number: int,
    proposal: Proposal,
) -> None:
    """A deployment that is paused stays paused."""
    replaces = proposal.replaces
    _require_live(transaction, instance, replaces)
    previous = _version_before(console, instance, proposal) if replaces else None
    row = {"version": number, "previous_version": previous, "deployed_at": now()}
    if replaces is None:
        transaction.execute(deployments.insert().values(**asdict(instance), **row, is_paused=False))
        # An interrupted undeploy, or one by 0.1.0, removes the position but leaves other files.
        if not (console.state(instance) / "state.json").exists():
            console.clear(instance)
    else:
        transaction.execute(
            deployments.update().where(belongs_to(deployments, instance)).values(row)
        )
        console.stop_verifying(instance)
        console.remove_other_reports(instance, number)


def _version_before(console: Console, instance: Instance, proposal: Proposal) -> int | None:
    """After a rollback, the next one goes further back, and not to the version that was undone."""
    while proposal.origin == "rollback" and proposal.from_version:
        proposal = load_version(console, instance.pipeline, proposal.from_version).proposal
    return proposal.replaces
