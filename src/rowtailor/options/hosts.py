"""A list of hosts, as libpq takes it: `db1,db2:5433,[::1]:5434`."""

import re
from typing import Any

from rowtailor.options import require_host_name

_WITH_PORT = re.compile(r"(?:\[(?P<ipv6>.*)\]|(?P<name>[^:]*))(?::(?P<port>\d+))?")


def split_hosts(hosts: str, port: Any) -> list[tuple[str, Any]]:
    """Each host and its port. `port` is for those that have none of their own."""
    if "," not in hosts:
        return [(hosts, port)]
    found = []
    for entry in map(str.strip, hosts.split(",")):
        match = _WITH_PORT.fullmatch(entry)  # A bare IPv6 address does not match.
        host = (match["ipv6"] or match["name"] or "") if match else entry
        found.append((host, int(match["port"]) if match and match["port"] else port))
    return found


def require_network_hosts(hosts: str) -> str:
    for host, port in split_hosts(hosts, 1):
        # A single colon is that of a port, since an IPv6 address has at least two.
        if not re.fullmatch(r"[\w.:%-]+", host) or host.count(":") == 1 or not 0 < port < 2**16:
            raise ValueError(
                "This is not a host name, an IP address or a list of them.",
                "Write the host alone, such as localhost, or a list such as db1,db2:5433."
                " Unix sockets are not supported.",
            )
        require_host_name(host)
    return hosts


def join_hosts(options: dict[str, Any]) -> dict[str, Any]:
    """Make one text of a list under `host`, and move a list of ports into it."""
    if any(isinstance(options.get(name), dict) for name in ("host", "port")):
        return options  # A variable, which is read once the model has refused it.
    hosts, ports = (_to_texts(options.get(name, "")) for name in ("host", "port"))
    if len(ports) == 1:
        is_list = isinstance(options.get("host"), list)
        return options | {"host": ",".join(hosts)} if is_list else options
    if len(ports) != len(hosts):
        raise ValueError(
            f"There are {len(ports)} ports for {len(hosts)} hosts.",
            "Write one port for all hosts, or one for each.",
        )
    listed = ",".join(map(to_address, hosts, ports))
    return {name: value for name, value in options.items() if name != "port"} | {"host": listed}


def to_address(host: str, port: object) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _to_texts(value: object) -> list[str]:
    return [str(e).strip() for e in (value if isinstance(value, list) else str(value).split(","))]
