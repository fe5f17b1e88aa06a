"""A spec's `tls` for drivers that use Python's own sockets."""

import ssl

from rowtailor.diagnostics import RowtailorError, Unreachable
from rowtailor.options.tls import Tls


def to_ssl_context(tls: Tls, whose: str = "the sink's") -> ssl.SSLContext:
    option = "ca"
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert:
            option = "cert and key"
            # With no password given, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(tls.cert, tls.key, password="")
    except OSError as error:
        raise RowtailorError(
            f"Cannot load {whose} TLS {option}: {error.strerror}.",
            "Name PEM files that this user can read. A key must not be encrypted.",
        ) from error
    context.check_hostname = tls.mode == "verify_full"
    if not tls.effective_mode.startswith("verify"):
        context.verify_mode = ssl.CERT_NONE
    return context


def to_connection_failure(
    error: BaseException, address: str, whose: str = "the sink's"
) -> RowtailorError:
    """An outage, unless the two sides disagree about TLS, which waiting does not mend.

    Only the socket's own error is quoted: a driver's may hold what was being sent.
    """
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    is_cut_off = isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError)
    if isinstance(cause, ssl.SSLError) and not is_cut_off:
        reason = getattr(cause, "verify_message", None) or cause.reason
        return RowtailorError(
            f"TLS with {address} failed: {str(reason).rstrip('.')}.",
            f"Check {whose} address and `tls`: `ca` for your own authority, and `cert` and"
            " `key` where the server asks for them.",
        )
    if isinstance(cause, TimeoutError):
        fix = "If it needs longer, raise `timeout`."
        return Unreachable(f"{address} did not answer in time.", fix)
    reason = getattr(cause, "strerror", None) or "the connection was closed"
    return Unreachable(
        f"Cannot reach {address}: {reason}.", "Check its address, and that it is up."
    )
