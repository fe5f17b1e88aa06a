"""Secrets that are typed in a form. Each is stored at once, and the spec only names it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rowtailor.console.core import policy, secrets
from rowtailor.console.core.access import Actor
from rowtailor.console.core.sink_paths import section_of
from rowtailor.console.pages.editor import Editor
from rowtailor.diagnostics import SpecPath


@dataclass(slots=True)
class _Typed:
    earlier: Any
    """What the spec had there, which comes back if the field is emptied."""
    value: str = field(default="", repr=False)
    is_stored: bool = False
    name: str | None = None
    hosts: list[str] = field(default_factory=list)


class TypedSecrets:
    """The page remembers each value, so that it can be stored again for a corrected address."""

    def __init__(
        self, actor: Actor, editor: Editor, hosts_for: Callable[[SpecPath], list[str]]
    ) -> None:
        self._actor, self._editor, self._hosts_for = actor, editor, hosts_for
        self._typed: dict[SpecPath, _Typed] = {}

    @property
    def is_pending(self) -> bool:
        return not all(typed.is_stored for typed in self._in_use().values())

    def type(self, path: SpecPath, value: str) -> None:
        written, typed = self._editor.get(path), self._typed.get(path)
        if typed is None or (typed.is_stored and written != {"env": typed.name}):
            typed = self._typed[path] = _Typed(written)
        typed.value, typed.is_stored = value, False
        if not value and written != typed.earlier:
            self._editor.set(path, typed.earlier)

    def forget(self, path: SpecPath = ()) -> None:
        """Forget the values at and below this path. Those that are stored keep their hosts."""
        self._typed = {at: each for at, each in self._typed.items() if at[: len(path)] != path}

    def forget_moved(self) -> None:
        """Call this after taking another user's edit, which must not redirect a secret."""
        typed = self._typed.items()
        self._typed = {at: each for at, each in typed if each.hosts == self._hosts_for(at)}

    def store(self) -> None:
        """Store what is new, and whatever the form now sends to another server."""
        for path, typed in self._in_use().items():
            hosts = self._hosts_for(path)
            if not typed.is_stored or hosts != typed.hosts:
                name = self._name_for(path)
                typed.name = secrets.add_secret(
                    self._actor, name, typed.value, hosts, typed.name
                ).name
                typed.is_stored, typed.hosts = True, hosts
                if self._editor.get(path) != {"env": typed.name}:
                    self._editor.set(path, {"env": typed.name})

    def confirm(self) -> None:
        """The user is done typing. The servers that an admin typed a secret for are now allowed."""
        self.store()
        hosts = [host for typed in self._in_use().values() for host in typed.hosts]
        is_admin = hosts and self._actor.may(policy.allow_hosts)
        if is_admin and (new := policy.get_policy(self._actor).unlisted_hosts({*hosts})):
            policy.allow_hosts(self._actor, new)

    def _in_use(self) -> dict[SpecPath, _Typed]:
        return {
            path: typed
            for path, typed in self._typed.items()
            if typed.value
            and (not typed.is_stored or self._editor.get(path) == {"env": typed.name})
        }

    def _name_for(self, path: SpecPath) -> str:
        instance = (self._editor.get((key,)) for key in ("name", "environment"))
        sink = section_of(path)[-1] if path[0] in ("sink", "sinks") else None
        return secrets.to_secret_name(*map(str, filter(None, (*instance, sink, path[-1]))))[:150]
