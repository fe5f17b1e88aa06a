"""What Debezium's connector for each kind of database can do."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rowtailor.diagnostics import Code, Diagnostic


@dataclass(frozen=True, slots=True)
class Limits:
    title: str
    connector: str
    """As in an event's `source.connector`."""
    formats: Mapping[str, tuple[str, ...]]
    """The choices for each key of `values`. The first one is the default."""
    can_choose_keys: bool
    is_proven: bool = True
    """Whether the tests capture from a real server of this kind."""

    def warnings(self) -> Iterator[Diagnostic]:
        if not self.is_proven:
            message = f"Rowtailor's capture has never been run against a real {self.title} server."
            fix = "Before you rely on it, compare its output with the source, also after a kill."
            yield Diagnostic(Code.UNPROVEN_SOURCE, ("source", "type"), message, fix)


_ALL = {
    "decimals": ("bytes", "number", "text"),
    "timestamps": ("epoch", "iso", "connect"),
    "intervals": ("text",),
    "binary": ("base64", "hex"),
}
_POSTGRES = _ALL | {"intervals": ("text", "micros")}
_NO_ISO = _ALL | {"timestamps": ("epoch", "connect")}
_TEXT_DECIMALS = _ALL | {"timestamps": ("epoch",), "decimals": ("text",)}
_NO_CHOICE = {name: choices[:1] for name, choices in _ALL.items()}

# By `source.type`.
LIMITS = {
    "postgres": Limits("PostgreSQL", "postgresql", _POSTGRES, True),
    "mysql": Limits("MySQL", "mysql", _ALL, True),
    "mariadb": Limits("MariaDB", "mysql", _ALL, True),
    "mongodb": Limits("MongoDB", "mongodb", _NO_CHOICE, False),
    "oracle": Limits("Oracle", "oracle", _NO_ISO, True, is_proven=False),
    "sqlserver": Limits("SQL Server", "sqlserver", _ALL, True, is_proven=False),
    "cockroachdb": Limits("CockroachDB", "cockroachdb", _TEXT_DECIMALS, True, is_proven=False),
    "vitess": Limits("Vitess", "vitess", _TEXT_DECIMALS, True),
    "spanner": Limits("Spanner", "spanner", _NO_CHOICE, False, is_proven=False),
}
