"""How a Kafka cluster is reached."""

import re
from datetime import timedelta
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rowtailor.diagnostics import missing_extra
from rowtailor.options import ConnectionName, Credential, Duration, OneOrMore, OptionKind, Options
from rowtailor.options.tls import Tls, check_without_libpq, plain_text_error

if TYPE_CHECKING:
    from rowtailor.connectors.kafka.cluster import Cluster

LONGEST_TOPIC = 249
Side = Literal["source", "sink"]

_DEFAULT_PORT = ":9092"
_ADDRESS = re.compile(r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?", re.ASCII)


def _split_addresses(entries: list[str]) -> list[str]:
    """Kafka's own tools take them with commas between."""
    addresses = [address.strip() for entry in entries for address in entry.split(",")]
    for address in addresses:
        if not (match := _ADDRESS.fullmatch(address)) or not 0 < int(match[1] or 1) < 2**16:
            raise ValueError(
                "A broker is a host and a port, with no scheme and no login.",
                "Write it as kafka.example.com:9092. `user`, `password` and `tls` say the rest.",
            )
    return addresses


def require_topic(name: str) -> str:
    if not re.fullmatch(rf"[\w.-]{{1,{LONGEST_TOPIC}}}", name, re.ASCII) or name in (".", ".."):
        raise ValueError(
            "Kafka allows no such name for a topic.",
            f"Use up to {LONGEST_TOPIC} letters, digits, dots, dashes and underscores.",
        )
    return name


def duration_between(shortest_s: int, longest_s: int) -> AfterValidator:
    def require(duration: timedelta) -> timedelta:
        if not shortest_s <= duration.total_seconds() <= longest_s:
            raise ValueError("Kafka does not allow that.", f"Give {shortest_s}s to {longest_s}s.")
        return duration

    return AfterValidator(require)


class BrokerOptions(Options):
    brokers: Annotated[
        OneOrMore[str], Field(min_length=1), AfterValidator(_split_addresses), OptionKind.BROKERS
    ]
    """Some of the cluster's brokers, as `host:port`."""
    user: ConnectionName | None = None
    """With a user, the login is by SASL."""
    password: Credential | None = None
    sasl: Annotated[Literal["plain", "scram-sha-256", "scram-sha-512"], OptionKind.CONNECTION] = (
        "plain"
    )
    """The SASL mechanism."""
    tls: Annotated[Tls | None, AfterValidator(check_without_libpq)] = None
    timeout: Annotated[Duration, duration_between(2, 900)] = timedelta(seconds=30)
    """How long a request or a transaction may take before it counts as an outage."""

    @model_validator(mode="after")
    def _require_a_whole_login(self) -> Self:
        if (self.user is None) != (self.password is None) or (
            self.sasl != "plain" and not self.user
        ):
            raise ValueError("SASL needs `user` and `password`.", "Give both, or no login at all.")
        if self.tls and self.tls.mode == "prefer":
            raise ValueError(
                "A Kafka listener has TLS or has none, so `prefer` means nothing.",
                "Choose `verify_full`, or `disable`.",
            )
        # Even a broker on this machine may send its clients on to others.
        if self.user and self.sasl == "plain" and self.tls is None:
            raise plain_text_error("The password", "Write `tls: {mode: verify_full}`.")
        return self

    def shares_a_broker_with(self, other: "BrokerOptions") -> bool:
        """If so, they name one cluster. If not, only the brokers themselves can tell."""
        ours, theirs = (
            {address.lower().removesuffix(_DEFAULT_PORT) for address in side.brokers}
            for side in (self, other)
        )
        return bool(ours & theirs)

    def cluster(self, side: Side) -> "Cluster":
        """It connects on first use."""
        if find_spec("confluent_kafka") is None:
            raise missing_extra("kafka", f"The kafka {side}")
        from rowtailor.connectors.kafka.cluster import Cluster

        return Cluster(self.brokers[0], self.client_settings(side), self.timeout.total_seconds())

    def client_settings(self, side: Side) -> dict[str, Any]:
        """In librdkafka's words."""
        settings: dict[str, Any] = {"bootstrap.servers": ",".join(self.brokers)}
        tls = self.tls if self.tls and self.tls.mode != "disable" else None
        settings["security.protocol"] = "sasl_" * bool(self.user) + ("ssl" if tls else "plaintext")
        if self.password:
            settings["sasl.mechanism"] = self.sasl.upper()
            settings["sasl.username"] = self.user
            settings["sasl.password"] = self.password.reveal((side, "password"))
        if tls:
            settings["enable.ssl.certificate.verification"] = tls.effective_mode != "require"
            checks_name = tls.mode == "verify_full"
            settings["ssl.endpoint.identification.algorithm"] = "https" if checks_name else "none"
            files = {"ca": tls.ca_file, "certificate": tls.cert, "key": tls.key}
            settings |= {f"ssl.{name}.location": str(file) for name, file in files.items() if file}
        return settings
