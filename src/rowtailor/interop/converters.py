"""Kafka Connect's converters as the formats of a sink, and back."""

from collections.abc import Iterator
from typing import Any

from rowtailor.compiler.equivalent import NULLS_OPTION, Properties, parse_list_option
from rowtailor.connectors.kafka.sink.options import KafkaSinkOptions
from rowtailor.connectors.sink import SinkOptions
from rowtailor.interop.config import CONVERTERS, Notes
from rowtailor.interop.remaining import BY_HAND, Remaining
from rowtailor.options import Secret

Data = dict[str, Any]

_PARTS = ("key", "value")
_FORMATS = {class_name: name for name, class_name in CONVERTERS.items()}
_STRATEGIES = {
    ours: f"io.confluent.kafka.serializers.subject.{name}NameStrategy"
    for ours, name in {"topic": "Topic", "record": "Record", "topic_record": "TopicRecord"}.items()
}
_ADJUSTMENTS = {
    "schema_names": "schema.name.adjustment.mode",
    "field_names": "field.name.adjustment.mode",
}
_URL, _LOGIN = "schema.registry.url", "basic.auth.user.info"
_LOGIN_SOURCE, _KEEPS_NULLS = "basic.auth.credentials.source", "ignore.default.for.nullables"
_COMPRESSION = "producer.override.compression.type"
_TOPIC_SIZES = {
    "partitions": "topic.creation.default.partitions",
    "replicas": "topic.creation.default.replication.factor",
}
_AVRO_DEFAULTS = {
    "connect.meta.data": "true",
    "enhanced.avro.schema.support": "false",
    "use.latest.version": "false",
    "normalize.schemas": "false",
}
_BROKERS = (
    "producer.override.bootstrap.servers",
    "schema.history.internal.kafka.bootstrap.servers",
    "database.history.kafka.bootstrap.servers",
)


def import_sink(properties: Remaining) -> Data:
    """JSON can go to any sink, and the other formats only to Kafka."""
    formats = {part: _take_format(properties, part) for part in _PARTS}
    in_json = [part for part in _PARTS if formats[part] == "json"]
    schemas = _take_schemas(properties, in_json)
    if len(in_json) == len(_PARTS):
        return {"type": "stdout", "schemas": schemas}
    in_avro = [part for part in _PARTS if formats[part] == "avro"]
    return {
        "type": "kafka",
        "brokers": _brokers(properties),
        **dict(_take_topics(properties)),
        "format": formats["value"],
        "key_format": None if formats["key"] == formats["value"] else formats["key"],
        "schemas": schemas if in_json else None,
        "registry": _take_registry(properties, in_avro) if in_avro else None,
        "avro": dict(_take_avro(properties, in_avro)) if in_avro else None,
    }


def keeps_nulls(properties: Remaining) -> bool:
    """By default a converter writes a column's default in place of its NULL."""
    in_json, in_avro = (
        str(properties.left.get(f"value.converter.{name}")).lower()
        for name in (NULLS_OPTION, _KEEPS_NULLS)
    )
    return in_json == "false" or in_avro == "true"


def _take_format(properties: Remaining, part: str) -> str:
    name = f"{part}.converter"
    converter = properties.take(name) or CONVERTERS["json"]
    properties.take(f"{name}.{NULLS_OPTION}")
    format_ = _FORMATS.get(converter)
    if format_ is None:
        properties.notes.gap((name,), f"Rowtailor has no format like {converter}.", BY_HAND)
    elif format_ == "avro" and not properties.left.get(f"{name}.{_URL}"):
        properties.notes.gap((name,), f"Avro needs {name}.{_URL}.", "Add it, and import again.")
        format_ = None
    if format_ != "avro" and properties.take_or_refer(f"{name}.{_URL}"):
        properties.notes.note((f"{name}.{_URL}",), "Only Avro uses it.", "Check the converter.")
    return format_ or "json"


def _take_schemas(properties: Remaining, in_json: list[str]) -> bool:
    """A setting that is not given is the worker's, which most likely agrees with the other."""
    texts = {part: properties.take(f"{part}.converter.schemas.enable") for part in _PARTS}
    wanted = [text.lower() == "true" for part in in_json if (text := texts[part])]
    if len(set(wanted)) > 1:
        message = "Keys have schemas if and only if values do."
        properties.notes.gap(("key.converter.schemas.enable",), message, "Tell the consumers.")
    elif len(wanted) < len(in_json):
        message = "The file leaves it to the worker whether keys or values have schemas."
        fix = "Compare `sink.schemas` with the worker's key.converter and value.converter."
        properties.notes.note(("value.converter.schemas.enable",), message, fix)
    return wanted[-1] if wanted else True


def _brokers(properties: Remaining) -> list[str]:
    known = (text for name in _BROKERS if isinstance(text := properties.left.get(name), str))
    brokers = parse_list_option(next(known, "")) or ["localhost:9092"]
    message = "The brokers and the login to them are the worker's, which the file does not have."
    properties.notes.note((), message, "Check `sink.brokers`.")
    return brokers


def _take_topics(properties: Remaining) -> Iterator[tuple[str, Any]]:
    for option, name in _TOPIC_SIZES.items():
        # -1 leaves it to the brokers, as the sink does by default.
        if str(properties.left.get(name)).isdecimal():
            yield option, int(properties.take(name) or "")
    if properties.left.get(_COMPRESSION) in ("gzip", "snappy", "lz4", "zstd"):
        yield "compression", properties.take(_COMPRESSION)


def _take_shared(properties: Remaining, parts: list[str], option: str) -> str | Secret | None:
    """An option of both converters, of which the sink has one."""
    names = [f"{part}.converter.{option}" for part in parts]
    values = [value for name in names if (value := properties.take_or_refer(name))]
    if len({value for value in values if isinstance(value, str)}) > 1:
        message = "The sink has one for keys and values, and takes that of values."
        properties.notes.gap((names[0],), message, BY_HAND)
    return values[-1] if values else None


def _take_registry(properties: Remaining, parts: list[str]) -> Data:
    notes, url = properties.notes, _take_shared(properties, parts, _URL)
    if isinstance(url, str) and "," in url:
        url = url.partition(",")[0].strip()
        message = "The sink takes one address, so it gets the first."
        notes.note((f"{parts[-1]}.converter.{_URL}",), message, "Check `sink.registry`.")
    _take_shared(properties, parts, _LOGIN_SOURCE)
    logins = [
        _take_shared(properties, parts, name) for name in (_LOGIN, f"schema.registry.{_LOGIN}")
    ]
    if not any(logins):
        return {"url": url}
    notes.diagnostics[:] = [each for each in notes.diagnostics if _LOGIN not in str(each.path)]
    fix = "Put its two halves in the variables REGISTRY_USER and REGISTRY_PASSWORD."
    notes.note((f"{parts[-1]}.converter.{_LOGIN}",), "The value is not copied.", fix)
    return {
        "url": url,
        "user": Secret(env="REGISTRY_USER"),
        "password": Secret(env="REGISTRY_PASSWORD"),
        "tls": {"mode": "disable"} if str(url).startswith("http://") else None,
    }


def _take_avro(properties: Remaining, parts: list[str]) -> Iterator[tuple[str, Any]]:
    strategies = {name.lower(): ours for ours, name in _STRATEGIES.items()}
    for part in parts:
        name = f"{part}.converter.{part}.subject.name.strategy"
        yield f"{part}_subject", properties.take_choice(name, strategies)
        for option, default in _AVRO_DEFAULTS.items():
            if str(properties.left.get(f"{part}.converter.{option}")).lower() == default:
                properties.take(f"{part}.converter.{option}")
    if str(_take_shared(properties, parts, "auto.register.schemas")).lower() == "false":
        yield "auto_register", False
    _take_shared(properties, parts, _KEEPS_NULLS)
    properties.take("sanitize.field.names")
    scrubs = str(_take_shared(properties, parts, "scrub.invalid.names")).lower() == "true"
    for option, name in _ADJUSTMENTS.items():
        mode = properties.take_choice(
            name, {each: each for each in ("none", "avro", "avro_unicode")}
        )
        if mode == "avro_unicode" or (scrubs and mode != "avro"):
            yield option, mode if mode == "avro_unicode" else "scrub"


def converter_properties(sink: SinkOptions, notes: Notes, *, fills_nulls: bool) -> Properties:
    formats = sink.formats if isinstance(sink, KafkaSinkOptions) else dict.fromkeys(_PARTS, "json")
    properties: Properties = {}
    for part, format_ in formats.items():
        own: Properties = {}
        if format_ == "json":
            own = {
                "schemas.enable": str(sink.schemas).lower(),
                NULLS_OPTION: str(fills_nulls).lower(),
            }
        elif format_ == "avro" and isinstance(sink, KafkaSinkOptions):
            own = _avro_options(sink, part) | {_KEEPS_NULLS: str(not fills_nulls).lower()}
        properties[f"{part}.converter"] = CONVERTERS[format_]
        properties |= {f"{part}.converter.{name}": text for name, text in own.items()}
    if isinstance(sink, KafkaSinkOptions):
        properties |= _for_both_parts(sink, notes)
    return properties


def _avro_options(sink: KafkaSinkOptions, part: str) -> Properties:
    assert sink.registry is not None
    options: Properties = {
        _URL: sink.registry.url,
        f"{part}.subject.name.strategy": _STRATEGIES[getattr(sink.avro, f"{part}_subject")],
        "auto.register.schemas": str(sink.avro.auto_register).lower(),
    }
    if "scrub" in (sink.avro.schema_names, sink.avro.field_names):
        options["scrub.invalid.names"] = "true"
    if sink.registry.user:
        options |= {_LOGIN_SOURCE: "USER_INFO", _LOGIN: Secret(env="REGISTRY_USER_INFO")}
    return options


def _for_both_parts(sink: KafkaSinkOptions, notes: Notes) -> Properties:
    if sink.topic != "{destination}":
        message = "Debezium sends each event to its destination."
        notes.gap(("sink", "topic"), message, "Say it with a Route step.")
    if sink.registry is None:
        return {}
    if sink.registry.user:
        fix = "Put the user, a colon and the password in the variable REGISTRY_USER_INFO."
        notes.note(("sink", "registry", "user"), "The login is not copied.", fix)
    if sink.registry.tls and (sink.registry.tls.ca_file or sink.registry.tls.cert):
        fix = "Import them with keytool, and set the converters' schema.registry.ssl options."
        notes.gap(("sink", "registry", "tls"), "The converter takes key stores.", fix)
    modes = {name: getattr(sink.avro, option) for option, name in _ADJUSTMENTS.items()}
    return {name: mode for name, mode in modes.items() if mode != "scrub"}
