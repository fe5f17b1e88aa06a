"""Keeps a spec from becoming a way into the host.

Options are judged by their kind, wherever they stand: every `Secret`, every path, every server,
every `advanced`, and every model that names code. Text that `reach` does not know counts as code.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, SecretStr

from rowtailor.console.core import secrets
from rowtailor.console.core.access import Role
from rowtailor.console.core.console import Console, Site
from rowtailor.console.core.environments import load_environments
from rowtailor.console.core.literals import literal_at
from rowtailor.console.core.policy import is_listed, load_policy
from rowtailor.console.core.reach import (
    CLAIMED_OPTIONS,
    PASTED_OPTIONS,
    SERVER_OPTIONS,
    addresses_of,
    runs_code,
    unknown_options,
    walk,
)
from rowtailor.console.core.texts import read_document
from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath, did_you_mean
from rowtailor.options import Secret
from rowtailor.spec import Spec, validate_spec
from rowtailor.spec.document import Places

_ABOUT_ROWS = ("columns", "values", "transforms", "tests")
"""The sections whose texts are fields, values and templates, which open nothing."""
_OWN = "rowtailor_"
_ASK = "or ask an admin to allow it in the policy."


@dataclass(frozen=True, slots=True)
class Admitted:
    """A spec that reaches only what it may."""

    site: Site
    spec: Spec
    variables: dict[str, str]
    """The values of the secrets that it names as `{env: NAME}`."""

    def __repr__(self) -> str:
        return f"Admitted({self.site})"

    def unlocked(self) -> Spec:
        """The spec with those values in it, for use in this process."""

        def unlock(secret: Secret) -> Secret:
            return Secret(text=SecretStr(self.variables[secret.env])) if secret.env else secret

        spec: Spec = _map_secrets(self.spec, unlock)
        return spec


def read_spec(console: Console, pipeline: str, text: str) -> tuple[Site, Spec]:
    """Read a pipeline's spec, with paths that start in its site's folder. Nothing is opened."""
    lines = Places()
    data = read_document(text, lines)
    known = [each.name for each in load_environments(console)]
    site = Site(pipeline, str(data.get("environment") or known[0]))
    found = []
    if site.environment not in known:
        fix = did_you_mean(site.environment, known, f"Use one of: {', '.join(known)}.")
        message = f'There is no environment "{site.environment}".'
        found.append(Diagnostic(Code.INVALID_VALUE, ("environment",), message, fix))
    if data.get("name", pipeline) != pipeline:
        message = f'This pipeline is named "{pipeline}", and so are its slots and destinations.'
        found.append(
            Diagnostic(Code.INVALID_VALUE, ("name",), message, f"Write `name: {pipeline}`.")
        )
    places = Places(None, console.files(site), lines.lines)
    return site, validate_spec(data | {"environment": site.environment}, places, found)


def admit(console: Console, site: Site, spec: Spec, role: Role = Role.EXPERT) -> Admitted:
    """The only way to a spec that may be connected with or run. Raises SpecError."""
    if found := find_trespasses(console, site, spec, role):
        raise SpecError(found)
    names = {value.env for _, value, _ in walk(spec) if isinstance(value, Secret) and value.env}
    variables = {
        name: (name.startswith(secrets.PREFIX) and secrets.reveal(console, name))
        or console.variables[name]
        for name in names
    }
    return Admitted(site, spec, variables)


def find_trespasses(console: Console, site: Site, spec: Spec, role: Role) -> list[Diagnostic]:
    guard = _Guard(console, site, role)
    return [spec.locate(each) for option in walk(spec) for each in guard.judge(*option)]


class _Guard:
    def __init__(self, console: Console, site: Site, role: Role) -> None:
        self._console, self._role = console, role
        self._own_folder = console.files(site)
        self._policy = load_policy(console)
        self._stored = secrets.load_secrets(console)

    def judge(self, path: SpecPath, value: Any, addresses: Sequence[str]) -> Iterator[Diagnostic]:
        """`addresses` are the servers that the option is for."""
        match path, value:
            case (*_, "url"), Secret():
                fix = "Write the URL without its password, and give `password` beside it."
                yield _refusal(path, "The console must see which server a URL names.", fix)
            case _, Secret(text=SecretStr()):
                yield literal_at(path)
            case _, Secret(env=str(name)):
                yield from self._judge_variable(path, name, addresses)
            case _, Path() if not self._allows_file(value):
                fix = f"Use a plain relative path, such as out/events.jsonl, {_ASK}"
                yield _refusal(path, "This path leads out of the pipeline's own folder.", fix)
            case ("source", key), str(name) if key in CLAIMED_OPTIONS and name.startswith(_OWN):
                message = "Using one that another pipeline made would take its events."
                yield _refusal(path, message, f"Leave `{key}` out, or name one of your own.")
            case ("source", key), str(name) if key in PASTED_OPTIONS and re.search("[?;=]", name):
                message = "The engine would read part of this name as the driver's settings."
                yield _refusal(path, message, "Use a name without ?, ; and =.")
            case _, BaseModel():
                yield from self._judge_options(path, value)

    def _judge_options(self, path: SpecPath, options: BaseModel) -> Iterator[Diagnostic]:
        for address in self._policy.unlisted_hosts(addresses_of(options)):
            name = next(name for name in SERVER_OPTIONS if getattr(options, name, None))
            message = f"The policy does not list {address}."
            yield _refusal((*path, name), message, f"Use another, {_ASK}")
        for name in getattr(options, "advanced", ()):
            if not is_listed(name, self._policy.advanced):
                message = f'The policy does not list "{name}".'
                yield _refusal((*path, "advanced", name), message, f"Take it out, {_ASK}")
        if runs_code(type(options)):
            yield from self._judge_code(path)
        elif not path or path[0] not in _ABOUT_ROWS:
            for name in unknown_options(type(options)):
                if getattr(options, name):
                    why = f"The console cannot tell what `{name}` reaches, so it counts as code. "
                    yield from self._judge_code((*path, name), why)

    def _judge_variable(
        self, path: SpecPath, name: str, addresses: Sequence[str]
    ) -> Iterator[Diagnostic]:
        if stored := self._stored.get(name):
            if not ({*addresses} <= {*stored.hosts} if addresses else not stored.hosts):
                hosts = ", ".join(stored.hosts) or "no host"
                fix = "Store a secret for this use, and name that one."
                yield _refusal(path, f"{name} is stored for {hosts}, and may go nowhere else.", fix)
        elif not is_listed(name, self._policy.variables):
            message = "This is no stored secret, and no variable that the policy lists."
            yield _refusal(path, message, f"Store the secret, {_ASK}")
        elif name not in self._console.variables:
            message = f"The console was started without the variable {name}."
            yield Diagnostic(Code.SECRET_UNREADABLE, path, message, "Ask an admin to set it.")

    def _judge_code(self, path: SpecPath, why: str = "") -> Iterator[Diagnostic]:
        if not self._policy.allows_custom_steps:
            yield _refusal(path, f"{why}The policy allows no custom code.", f"Take it out, {_ASK}")
        elif not self._role.includes(Role.EXPERT):
            message = f"{why}Custom code needs the role expert."
            yield _refusal(path, message, "Ask an expert to deploy it.")

    def _allows_file(self, file: Path) -> bool:
        try:
            file = file.resolve()
        except (OSError, RuntimeError, ValueError):
            return False
        if file.is_relative_to(self._own_folder):
            # The spec that runs is a hidden file there.
            return not any(
                part.startswith(".") for part in file.relative_to(self._own_folder).parts
            )
        # A source may name a whole folder.
        own = self._console.folder
        return not (file.is_relative_to(own) or own.is_relative_to(file)) and any(
            file.is_relative_to(Path(folder).resolve()) for folder in self._policy.folders
        )


def _refusal(path: SpecPath, message: str, fix: str) -> Diagnostic:
    return Diagnostic(Code.NOT_ALLOWED, path, message, fix)


def _map_secrets(value: Any, change: Callable[[Secret], Secret]) -> Any:
    match value:
        case Secret():
            return change(value)
        case BaseModel():
            update = {
                name: _map_secrets(getattr(value, name), change) for name in value.model_fields_set
            }
            return value.model_copy(update=update)
        case dict():
            return {key: _map_secrets(part, change) for key, part in value.items()}
        case list():
            return [_map_secrets(part, change) for part in value]
    return value
