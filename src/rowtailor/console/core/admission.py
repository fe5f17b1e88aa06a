"""Admission control: checks a spec against the admin's policy before it may connect or run.

Each option is checked by its type or by the `OptionKind` that it declares, wherever it is in the
spec. A text option that declares nothing is treated as custom code.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, SecretStr

from rowtailor.connectors.lake.settings import S3
from rowtailor.console.core import secrets
from rowtailor.console.core.access import Role
from rowtailor.console.core.console import Console, Instance
from rowtailor.console.core.environments import load_environments
from rowtailor.console.core.history import Version
from rowtailor.console.core.plaintext_secrets import plaintext_secret_at
from rowtailor.console.core.policy import is_listed, load_policy
from rowtailor.console.core.sink_paths import as_if_one_sink
from rowtailor.console.core.spec_limits import validate_for_console
from rowtailor.console.core.spec_options import (
    SERVER_KINDS,
    Option,
    addresses_of,
    runs_code,
    undeclared_options,
    walk,
)
from rowtailor.console.core.spec_text import read_document
from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath, did_you_mean
from rowtailor.options import OptionKind, Secret, options_of_kind
from rowtailor.spec.document import SourceMap
from rowtailor.spec.model import Spec

_ROW_SECTIONS = ("columns", "values", "transforms", "tests")
"""Text in these sections is a field name, a value or a template, and so opens nothing."""
_GENERATED_PREFIX = "rowtailor_"
_ASK = "or ask an admin to allow it in the policy."


@dataclass(frozen=True, slots=True)
class Admitted:
    """A spec that the policy allows."""

    spec: Spec
    variables: dict[str, str] = field(repr=False)
    """The values of the secrets that it names as `{env: NAME}`."""

    def with_secrets(self) -> Spec:
        """The spec with its secrets filled in, for use in this process."""

        def fill_in(secret: Secret) -> Secret:
            return Secret(text=SecretStr(self.variables[secret.env])) if secret.env else secret

        spec: Spec = _map_secrets(self.spec, fill_in)
        return spec


def read_spec(console: Console, pipeline: str, text: str) -> tuple[Instance, Spec]:
    """Parse a spec, opening nothing. Relative paths start in its deployment's folder."""
    lines = SourceMap()
    data = read_document(text, lines)
    known = [each.name for each in load_environments(console)]
    instance = Instance(pipeline, str(data.get("environment") or known[0]))
    found = []
    if instance.environment not in known:
        fix = did_you_mean(instance.environment, known, f"Use one of: {', '.join(known)}.")
        message = f'There is no environment "{instance.environment}".'
        found.append(Diagnostic(Code.INVALID_VALUE, ("environment",), message, fix))
    if data.get("name", pipeline) != pipeline:
        message = f'This pipeline is named "{pipeline}", and so are its slots and destinations.'
        found.append(
            Diagnostic(Code.INVALID_VALUE, ("name",), message, f"Write `name: {pipeline}`.")
        )
    source_map = SourceMap(None, console.files(instance), lines.lines)
    data |= {"environment": instance.environment}
    return instance, validate_for_console(data, source_map, found)


def spec_of(console: Console, version: Version) -> Spec:
    return read_spec(console, version.pipeline, version.proposal.text)[1]


def admit(console: Console, instance: Instance, spec: Spec, role: Role = Role.EXPERT) -> Admitted:
    """Call this before connecting with a spec or running it. Raises SpecError on a violation."""
    if found := find_violations(console, instance, spec, role):
        raise SpecError(found)
    names = {value.env for _, value, *_ in walk(spec) if isinstance(value, Secret) and value.env}
    variables = {
        name: (name.startswith(secrets.PREFIX) and secrets.reveal(console, name))
        or console.variables[name]
        for name in names
    }
    return Admitted(spec, variables)


def find_violations(
    console: Console, instance: Instance, spec: Spec, role: Role
) -> list[Diagnostic]:
    checker = _PolicyChecker(console, instance, role)
    return [spec.locate(each) for option in walk(spec) for each in checker.check(option)]


class _PolicyChecker:
    def __init__(self, console: Console, instance: Instance, role: Role) -> None:
        self._console, self._role = console, role
        self._own_folder = console.files(instance)
        self._policy = load_policy(console)
        self._stored = secrets.load_secrets(console)

    def check(self, option: Option) -> Iterator[Diagnostic]:
        path, value, kinds, addresses = option
        match value:
            case Secret() if OptionKind.URL in kinds:
                fix = "Write the URL without its password, and give `password` beside it."
                yield _violation(path, "The console must see which server a URL names.", fix)
            case Secret(text=SecretStr()):
                yield plaintext_secret_at(path)
            case Secret(env=str(name)):
                yield from self._check_variable(path, name, addresses)
            case Path() if not self._allows_file(value):
                fix = f"Use a plain relative path, such as out/events.jsonl, {_ASK}"
                yield _violation(path, "This path leads out of the pipeline's own folder.", fix)
            case str() if OptionKind.EXCLUSIVE in kinds and value.startswith(_GENERATED_PREFIX):
                message = "Using one that another pipeline made would take its events."
                yield _violation(path, message, f"Leave `{path[-1]}` out, or name one of your own.")
            case str() if OptionKind.JDBC_NAME in kinds and re.search("[?;=]", value):
                message = "The engine would read part of this name as the driver's settings."
                yield _violation(path, message, "Use a name without ?, ; and =.")
            case dict() if OptionKind.RAW_PROPERTIES in kinds:
                for name in value:
                    if not is_listed(name, self._policy.advanced):
                        message = f'The policy does not list "{name}".'
                        yield _violation((*path, name), message, f"Take it out, {_ASK}")
            case BaseModel():
                yield from self._check_options(path, value)

    def _check_options(self, path: SpecPath, options: BaseModel) -> Iterator[Diagnostic]:
        # A URL that is a secret is refused anyway. The default host is not the one that it names.
        urls = (getattr(options, name) for name in options_of_kind(type(options), OptionKind.URL))
        addresses = () if any(isinstance(url, Secret) for url in urls) else addresses_of(options)
        for address in self._policy.unlisted_hosts(addresses):
            names = options_of_kind(type(options), *SERVER_KINDS)
            name = next((name for name in names if getattr(options, name)), names[0])
            message = f"The policy does not list {address}."
            yield _violation((*path, name), message, f"Use another, {_ASK}")
        yield from _check_s3(path, options)
        if runs_code(type(options)):
            yield from self._check_code(path)
        elif not path or as_if_one_sink(path)[0] not in _ROW_SECTIONS:
            for name in undeclared_options(type(options)):
                if getattr(options, name):
                    why = f"The console cannot tell what `{name}` reaches, so it counts as code. "
                    yield from self._check_code((*path, name), why)

    def _check_variable(
        self, path: SpecPath, name: str, addresses: Sequence[str]
    ) -> Iterator[Diagnostic]:
        if stored := self._stored.get(name):
            if not ({*addresses} <= {*stored.hosts} if addresses else not stored.hosts):
                hosts = ", ".join(stored.hosts) or "no host"
                fix = "Type it again in the form, or store a secret for this use and name that one."
                yield _violation(
                    path, f"{name} is stored for {hosts}, and may go nowhere else.", fix
                )
        elif not is_listed(name, self._policy.variables):
            message = "This is no stored secret, and no variable that the policy lists."
            yield _violation(path, message, f"Store the secret, {_ASK}")
        elif name not in self._console.variables:
            message = f"The console was started without the variable {name}."
            yield Diagnostic(Code.SECRET_UNREADABLE, path, message, "Ask an admin to set it.")

    def _check_code(self, path: SpecPath, why: str = "") -> Iterator[Diagnostic]:
        if not self._policy.allows_custom_steps:
            yield _violation(
                path, f"{why}The policy allows no custom code.", f"Take it out, {_ASK}"
            )
        elif not self._role.includes(Role.EXPERT):
            message = f"{why}Custom code needs the role expert."
            yield _violation(path, message, "Ask an expert to deploy it.")

    def _allows_file(self, file: Path) -> bool:
        try:
            file = file.resolve()
        except (OSError, RuntimeError, ValueError):
            return False
        if file.is_relative_to(self._own_folder):
            # Hidden files are off limits, because the running spec is stored there as one.
            return not any(
                part.startswith(".") for part in file.relative_to(self._own_folder).parts
            )
        # A source reads a folder recursively, so the console's parent folders are refused too.
        own = self._console.folder
        return not (file.is_relative_to(own) or own.is_relative_to(file)) and any(
            file.is_relative_to(Path(folder).resolve()) for folder in self._policy.folders
        )


def _check_s3(path: SpecPath, options: BaseModel) -> Iterator[Diagnostic]:
    s3 = getattr(options, "s3", None)
    is_in_bucket = str(getattr(options, "path", "")).startswith("s3://")
    if (s3 or is_in_bucket) and not (s3 and s3.access_key):
        message = "A pipeline may not log in to S3 as the console's host does."
        yield _violation((*path, "s3"), message, "Give `access_key` and `secret_key` under `s3`.")
    if isinstance(options, S3) and not re.fullmatch(r"[A-Za-z0-9-]*", options.region or ""):
        message = "A region becomes part of a host's name."
        yield _violation((*path, "region"), message, "Write it as eu-west-1.")


def _violation(path: SpecPath, message: str, fix: str) -> Diagnostic:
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
