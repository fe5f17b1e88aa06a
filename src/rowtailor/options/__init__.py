"""What the options of sources, steps and sinks are made of."""

from rowtailor.options.base import (
    IS_HOST_NAME,
    ConnectionName,
    Credential,
    DataName,
    Duration,
    JdbcName,
    LocalPath,
    Name,
    OneOrMore,
    Options,
    Port,
    PropertyText,
    Secret,
    Unquoted,
    YamlValue,
    picks,
    skip_descriptions,
    to_yaml_value,
    type_names,
)
from rowtailor.options.kinds import OptionKind
from rowtailor.options.tls import Tls, check_without_libpq, is_loopback, plain_text_error
from rowtailor.options.urls import UrlOptions

__all__ = [
    "IS_HOST_NAME",
    "ConnectionName",
    "Credential",
    "DataName",
    "Duration",
    "JdbcName",
    "LocalPath",
    "Name",
    "OneOrMore",
    "OptionKind",
    "Options",
    "Port",
    "PropertyText",
    "Secret",
    "Tls",
    "Unquoted",
    "UrlOptions",
    "YamlValue",
    "check_without_libpq",
    "is_loopback",
    "picks",
    "plain_text_error",
    "skip_descriptions",
    "to_yaml_value",
    "type_names",
]
