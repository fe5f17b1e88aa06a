"""Debezium Server's properties and Kafka Connect's JSON, and how each refers to a secret.

Both are read into, and written from, the properties as Kafka Connect names them.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import javaproperties

from rowtailor.compiler.equivalent import Properties
from rowtailor.diagnostics import RowtailorError
from rowtailor.interop.config import CONVERTERS, Notes, may_hide, to_variable_name
from rowtailor.options import Secret

_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase)|secret|token|credential|jaas|(api|access|private|account).?key|user\.info",
    re.IGNORECASE,
)
_SECRET_TEXT = re.compile(r"://[^/\s]*:[^/\s]*@|password\s*=", re.IGNORECASE)
_SERVER_VARIABLE = re.compile(r"(?<![\\$])\$\{([^{}:]+)(?::([^{}]*))?\}")
_IN_PROFILE = re.compile(r".*debezium\.(?:source\.)?(.*)")
_CONVERTERS = ("key.converter", "value.converter")
_SERVER_FORMATS = {
    "json": CONVERTERS["json"],
    "avro": CONVERTERS["avro"],
    "simplestring": CONVERTERS["string"],
    "jsonbytearray": CONVERTERS["json"],
}
_REPLACEMENT = re.compile(r"transforms\..*\.replacement")
_ESCAPED_GROUP = re.compile(r"[\\$](\$\{\w+\})")


def _is_secret(name: str, text: str) -> bool:
    # A transform's alias and a salt are part of the name, and say nothing of the value.
    option = re.sub(r"^(transforms|predicates)\.[^.]*", "", without_salt(name))
    return bool(text and (_SECRET_NAME.search(option) or _SECRET_TEXT.search(text)))


def as_reference(name: str, value: str | Secret) -> str | Secret:
    """Treat a plaintext secret in `advanced` or a Java step's options as a secret."""
    is_bare = isinstance(value, str) and _is_secret(name, value)
    return Secret.model_validate(value) if is_bare else value


def write_server(properties: Properties, notes: Notes) -> str:
    entries = {
        "debezium.sink.type": "${SINK_TYPE}",
        "debezium.source.offset.storage.file.filename": "data/offsets.dat",
    }
    for name, value in properties.items():
        if isinstance(value, Secret):
            text = f"${{{_variable_for(name, value, notes)}}}"
        else:
            # Debezium Server reads `\$`, and in some versions `$$`, as one dollar.
            text = value.replace("$", r"\$") if re.search(r"[\\$]\$", value) else value
        if name in _CONVERTERS:
            text = next(each for each, converter in _SERVER_FORMATS.items() if converter == value)
        entries[_to_server_name(name)] = text
    notes.note(("sink",), "The sink is not exported.", "Set debezium.sink.type and its options.")
    return notes.as_comments() + str(javaproperties.dumps(entries, timestamp=False))


def _to_server_name(name: str) -> str:
    if converter := re.fullmatch(r"(key|value)\.converter(\..*)?", name):
        return f"debezium.format.{converter[1]}{converter[2] or ''}"
    is_chain = name.partition(".")[0] in ("transforms", "predicates")
    return f"debezium.{name}" if is_chain else f"debezium.source.{name}"


def write_connect(properties: Properties, notes: Notes) -> str:
    config = {}
    for name, value in properties.items():
        if isinstance(value, str):
            config[name] = value
            continue
        if value.file:
            provider, config[name] = "Directory", f"${{dir:{value.file.parent}:{value.file.name}}}"
        else:
            provider, config[name] = "EnvVar", f"${{env:{_variable_for(name, value, notes)}}}"
        fix = (
            f"Give the worker the config provider `{config[name][2:5]}`: {provider}ConfigProvider."
        )
        notes.note((name,), "Its value is kept outside the file.", fix)
    return json.dumps({"name": config["topic.prefix"], "config": config}, indent=2) + "\n"


def _variable_for(name: str, secret: Secret, notes: Notes) -> str:
    if secret.env:
        return secret.env
    variable = to_variable_name(name)
    notes.note((name,), "The secret is not copied.", f"Put it in the variable {variable}.")
    return variable


def read_config(text: str, notes: Notes) -> Properties:
    is_json = text.lstrip().startswith(("{", "["))
    entries = _read_connect(text) if is_json else _read_properties(text)
    # Properties without Debezium Server's prefixes are a standalone connector's.
    if is_server := not is_json and any(name.startswith("debezium.source.") for name in entries):
        entries = _with_connect_names(entries, notes)
    if "connector.class" not in entries:
        raise RowtailorError(
            "The file names no connector.",
            "Give Debezium Server's application.properties, or a connector's JSON.",
        )
    properties: Properties = {}
    for name, raw in entries.items():
        if name.startswith(("_comment", "//")):  # JSON has no comments.
            continue
        if (value := _to_value(name, raw, notes, is_server=is_server)) is not None:
            properties[name] = value
    return properties


def _read_connect(text: str) -> dict[str, str]:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        message = f"Line {error.lineno} is not valid JSON: {error.msg}."
        raise RowtailorError(message, "Give the JSON that Kafka Connect is sent.") from None
    except (RecursionError, ValueError):  # Too deep, or with a number that is too long.
        document = None
    config = document.get("config", document) if isinstance(document, dict) else None
    if not isinstance(config, dict):
        raise RowtailorError(
            "The JSON is not one connector.", 'Give {"name": ..., "config": {...}}.'
        )
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in config.items()
        if value is not None
    }


def _read_properties(text: str) -> dict[str, str]:
    try:
        entries: dict[str, str] = javaproperties.loads(text)
    except ValueError:
        raise RowtailorError("The file has a broken \\u escape.", "Write \\\\ for \\.") from None
    return entries


def _with_connect_names(entries: Mapping[str, str], notes: Notes) -> dict[str, str]:
    renamed: dict[str, str] = {}
    # A setting for the key or the value goes last, and so wins over one for both.
    for name in sorted(entries, key=lambda name: bool(re.search(r"format\.(key|value)", name))):
        value = _expanded(entries[name], entries)
        if shared := re.fullmatch(r"debezium\.format\.(?!key|value|header)(.*)", name):
            renamed |= {f"{converter}.{shared[1]}": value for converter in _CONVERTERS}
        elif own := re.fullmatch(r"debezium\.format\.(key|value|header)(\..*)?", name):
            value = value if own[2] else _SERVER_FORMATS.get(value, value)
            renamed[f"{own[1]}.converter{own[2] or ''}"] = value
        elif re.match(r"debezium\.(source\.|transforms|predicates)", name):
            renamed[name.removeprefix("debezium.").removeprefix("source.")] = value
        elif (found := _IN_PROFILE.fullmatch(spelt := _as_property(name))) and may_hide(found[1]):
            message = "It is set for one profile, or written as a variable's name."
            notes.leak(
                (without_salt(spelt),), message, "Write it as a plain property, and import again."
            )
        else:
            renamed[f"server.{name}"] = ""
    return renamed


def _as_property(name: str) -> str:
    return name.lower().replace("_", ".")


def _expanded(text: str, entries: Mapping[str, str]) -> str:
    """Expand references to other properties of the same file, except to secrets."""

    def look_up(match: re.Match[str]) -> str:
        return match[0] if _SECRET_NAME.search(match[1]) else entries.get(match[1], match[0])

    return _SERVER_VARIABLE.sub(look_up, text)


def _to_value(name: str, text: str, notes: Notes, *, is_server: bool) -> str | Secret | None:
    is_secret = _is_secret(name, text)
    if _names_groups(name, text, is_server=is_server):
        text = _ESCAPED_GROUP.sub(r"\1", text)
        return text.replace(r"\$", "$") if is_server else text
    if is_server and (variable := _SERVER_VARIABLE.fullmatch(text)):
        if is_secret or variable[2] is None:
            return Secret(
                env=re.sub(r"\W", "_", variable[1]).upper() if "." in variable[1] else variable[1]
            )
        message = f"The spec gets the default of the variable {variable[1]}."
        (notes.leak if may_hide(name) else notes.note)(
            (without_salt(name),), message, "Check the value."
        )
        return variable[2]
    if reference := re.fullmatch(r"\\?\$\{env:(\w+)\}", text):
        return Secret(env=reference[1])
    # Connect would not expand this, so a script does before it sends the file.
    if not name.startswith("transforms.") and (reference := re.fullmatch(r"\$\{(\w+)\}", text)):
        return Secret(env=reference[1])
    if reference := re.fullmatch(r"\\?\$\{dir(?:ectory)?:([^{}]+):([^{}]+)\}", text):
        return Secret(file=Path(reference[1], reference[2]))
    if is_secret or re.fullmatch(r"\$\{\w+:[^{}]+\}", text):
        variable_name = to_variable_name(without_salt(name))
        fix = f"Put it in the variable {variable_name}."
        notes.note((without_salt(name),), "The value is not copied.", fix)
        return Secret(env=variable_name)
    if "${" in text:
        notes.left_out(
            without_salt(name), "A spec cannot hold `${`.", "Write the value without it."
        )
        return None
    return text.replace(r"\$", "$") if is_server else text


def _names_groups(name: str, text: str, *, is_server: bool) -> bool:
    """In a router's replacement, `${name}` is a group of its regular expression."""
    is_variable = is_server and _SERVER_VARIABLE.fullmatch(text) and "routedByValue" not in text
    has_group = re.search(r"\$\{\w+\}", text) and not _is_secret(name, text)
    return bool(_REPLACEMENT.fullmatch(name) and has_group and not is_variable)


def without_salt(name: str) -> str:
    """A property's name, without the salt that a hash mask has in it."""
    return re.sub(r"\.with\.salt\..*", "", name, flags=re.DOTALL)
