"""What the wizard edits: the pipeline's draft, or the version that runs in another environment."""

from rowtailor.console.core import deployments, drafts, edits, versions
from rowtailor.console.core.access import Actor
from rowtailor.console.core.drafts import Draft
from rowtailor.console.core.errors import Conflict, NotFound
from rowtailor.console.core.history import Version
from rowtailor.console.core.merge import Side, merge_texts
from rowtailor.console.core.plaintext_secrets import refuse_plaintext_secrets
from rowtailor.diagnostics import SpecPath, to_path_text


class Clash(Conflict):
    """Two people have changed one field."""

    def __init__(self, cause: str, paths: list[SpecPath], outcomes: tuple[str, str]) -> None:
        fields = ", ".join(dict.fromkeys(map(to_path_text, paths)))
        super().__init__(
            cause,
            f"You both changed {fields}. Choose which to keep. All other changes stand.",
        )
        self.outcomes = outcomes
        """The merged spec if theirs is kept, and if one's own is."""


class DraftTarget:
    """The draft, which the team shares."""

    environment = ""

    def __init__(self, actor: Actor, pipeline: str) -> None:
        self.actor, self.pipeline = actor, pipeline
        self.stored = drafts.get_draft(actor, pipeline)
        self.other_author = self.stored.author
        """Who made the last change that came from elsewhere."""
        kept = edits.get_edit(actor, pipeline)
        self.base = kept.base if kept else self.stored.text
        """The last text of this page that the draft has taken in."""
        self.opened = kept.text if kept else self.base
        self._kept = kept

    def store(self, text: str, winner: Side | None = None) -> str:
        """Merge what has changed since `base` into the draft, and give the draft's text."""
        stored = self._read()
        merged, clashes = merge_texts(self.base, text, stored.text, winner or "mine")
        if clashes and winner is None:
            theirs, _ = merge_texts(self.base, text, stored.text, "theirs")
            cause = f'{stored.author} saved "{stored.name}" while you were editing it.'
            raise Clash(cause, clashes, (theirs, merged))
        if merged != stored.text:
            self.stored = drafts.save_draft(
                self.actor, self.pipeline, merged, stored.revision, stored.id
            )
        self.base = text
        if self._kept:
            # Another tab of this user may have kept an edit of its own since.
            if edits.get_edit(self.actor, self.pipeline) == self._kept:
                edits.discard_edit(self.actor, self.pipeline)
            self._kept = None
        return merged

    def keep(self, typed: str) -> None:
        """Keep a text that cannot be stored, for this user alone."""
        self._read()
        if (edit := edits.Edit(self.base, typed)) != self._kept:
            edits.keep_edit(self.actor, self.pipeline, edit.base, edit.text)
            self._kept = edit

    def _read(self) -> Draft:
        found = drafts.get_draft(self.actor, self.pipeline, self.stored.id)
        if found.revision != self.stored.revision:
            self.stored, self.other_author = found, found.author
        return found


class VersionTarget:
    """One user's edit of a live version. It never reaches the draft."""

    def __init__(self, actor: Actor, live: Version) -> None:
        self.other_author = live.author
        self.actor, self.pipeline, self.environment = actor, live.pipeline, live.environment
        self.number = live.number
        kept = edits.get_edit(actor, self.pipeline, self.environment)
        self._kept = kept or edits.Edit(live.proposal.text, live.proposal.text)
        self._live = self.base = self._kept.base
        """`_live` is the text of the last live version that the edit has taken in."""
        self.opened = self._kept.text

    def store(self, text: str, winner: Side | None = None) -> str:
        """Keep the edit, and give it with what others have deployed since it began."""
        refuse_plaintext_secrets(text)
        live = find_live_version(self.actor, self.pipeline, self.environment)
        self.other_author = live.author
        merged, clashes = merge_texts(self._live, text, live.proposal.text, winner or "mine")
        if clashes and winner is None:
            theirs, _ = merge_texts(self._live, text, live.proposal.text, "theirs")
            cause = f"{live.author} deployed version {live.number} while you were editing."
            raise Clash(cause, clashes, (theirs, merged))
        if winner or merged == text:
            self._live, text = live.proposal.text, merged
        self.keep(text)
        self.base = text
        return merged

    def keep(self, typed: str) -> None:
        if typed != self._kept.text or (self._live != self._kept.base and typed != self._live):
            edits.keep_edit(self.actor, self.pipeline, self._live, typed, self.environment)
            self._kept = edits.Edit(self._live, typed)


Target = DraftTarget | VersionTarget


def find_live_version(actor: Actor, pipeline: str, environment: str) -> Version:
    for each in deployments.list_overviews(actor, pipeline):
        if each.deployment.environment == environment:
            return versions.get_version(actor, pipeline, each.deployment.version)
    raise NotFound(f'"{pipeline}" is not deployed in {environment}.', "Promote a version to it.")
