"""Options that may be given as one URL."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import unquote, urlsplit

from pydantic import ValidationError, model_validator

from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath
from rowtailor.options import OptionKind, Options, Secret
from rowtailor.options.hosts import join_hosts
from rowtailor.options.tls import check_without_libpq
from rowtailor.options.url_query import parse_query

URL_PARTS = ("dialect", "path", "host", "port", "database", "user")
"""The options that a URL can replace, apart from `password` and `tls`."""
IN_URL = "(in url)"
"""A placeholder for a required option, until `with_url_read` reads the URL from its secret."""

_URL_SHAPE = "Write scheme://user:password@host:port/database. Percent-encode any of @ : / ? # %."
# SQLAlchemy's URLs name a driver after a plus, which can be ignored. Any other word there, such
# as srv or tls, changes how to connect and is refused.
_DRIVERS = {
    *("", "psycopg", "psycopg2", "psycopg2cffi", "asyncpg", "pg8000", "aiopg"),
    *("pymysql", "mysqldb", "mysqlconnector", "mariadbconnector", "aiomysql", "asyncmy", "cymysql"),
    *("pyodbc", "aioodbc", "pymssql", "oracledb"),
}


class UrlOptions(Options):
    """Options whose `host`, `port`, `database`, `user`, `password` and `tls` may be one URL."""

    url: Annotated[Secret, OptionKind.URL] | None = None
    """The connection as a URL, in place of its parts. It may be {env: NAME} or {file: path}."""

    url_schemes: ClassVar[tuple[str, ...]] = ()
    """The accepted schemes, in addition to the `type` itself."""
    url_parameters: ClassVar[Mapping[str, str]] = {}
    """Further query parameters, in lower case without - and _, and the option that each sets."""
    takes_host_list: ClassVar[bool] = False
    """Whether `host` may list several servers, of which one is used at a time."""

    @model_validator(mode="before")
    @classmethod
    def _expand_url(cls, data: Any) -> Any:
        if isinstance(data, dict) and cls.takes_host_list:
            data = join_hosts(data)
        if not isinstance(data, dict) or data.get("url") is None:
            return data
        if not isinstance(data["url"], str):
            required = (name for name, field in cls.model_fields.items() if field.is_required())
            return {name: IN_URL for name in required if name in ("database", "user")} | data
        parts = cls._parse_url(data["url"], str(data.get("type")))
        return cls._join({name: part for name, part in data.items() if name != "url"}, parts)

    @classmethod
    def _join(cls, written: dict[str, Any], parts: dict[str, Any]) -> dict[str, Any]:
        """Merge a URL's parts into the options that were written next to it."""
        if twice := [name for name in parts if name in written]:
            raise ValueError(f"`{twice[0]}` is given here and in `url`.", "Keep one of the two.")
        return written | parts

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        # A sink that serves several databases has a `dialect`, once its URL has been read.
        kind = getattr(self, "dialect", getattr(self, "type", None))
        if kind not in ("postgres", "postgresql", None):
            check_without_libpq(getattr(self, "tls", None))
        return self

    @classmethod
    def _parse_url(cls, text: str, type_: str) -> dict[str, Any]:
        """No error quotes the URL, because after a typo any part of it may be the password."""
        try:
            url = urlsplit(text.strip().removeprefix("jdbc:"))
            is_cut_short = "@" in url.path or ("@" in url.query and not url.path) or url.fragment
            hosts = url.netloc.rpartition("@")[2]
            is_list = cls.takes_host_list and "," in hosts
            if is_cut_short or ";" in hosts or ("," in hosts and not is_list):
                raise ValueError
            port = None if is_list else url.port
        except ValueError:
            raise ValueError("`url` is not the URL of one server.", _URL_SHAPE) from None
        schemes = dict.fromkeys((*cls.url_schemes, type_))
        scheme, _, driver = url.scheme.partition("+")
        if scheme not in schemes or driver not in _DRIVERS:
            raise ValueError(f"`url` must start with {':// or '.join(schemes)}://.", _URL_SHAPE)
        if re.search(r"[&;][\w-]+=", url.path):
            raise ValueError("`url` has parameters but no ? before them.", "Write ?a=1&b=2.")
        written = {
            "host": hosts if is_list else url.hostname,
            "database": url.path[1:],
            "user": url.username,
            "password": url.password,
        }
        parts: dict[str, Any] = {name: unquote(part) for name, part in written.items() if part}
        parts |= {} if port is None else {"port": port}
        for name, value in parse_query(url.query, cls.url_parameters).items():
            if str(parts.setdefault(name, value)) != str(value):
                cause = f"`url` gives two different values for `{name}`."
                raise ValueError(cause, "Keep one of them.")
        return parts

    def with_url_read(self, path: SpecPath) -> Self:
        """Read a URL that is kept as a secret, and fill in its parts. `path` is for errors."""
        if self.url is None:
            return self
        fields = type(self).model_fields
        given = {fields[name].alias or name: getattr(self, name) for name in self.model_fields_set}
        data = {name: value for name, value in given.items() if value != IN_URL}
        try:
            return self.model_validate(data | {"url": self.url.reveal((*path, "url"))})
        except ValidationError as failure:
            error = failure.errors()[0]
        code = Code.INVALID_VALUE
        # The validators of other options may quote their value, which here is part of a secret.
        if error["type"] == "value_error" and error["loc"] in ((), ("tls",)):
            raised: Any = (*error["ctx"]["error"].args, code)
            cause, fix, code = raised[:3]
        else:
            name = error["loc"][0]
            cause, fix = f"`url` gives no valid `{name}`.", f"Mend it, or write `{name}` beside it."
        raise SpecError([Diagnostic(code, (*path, "url"), cause, fix)])
