"""Why an action was refused, sorted by what the caller does next."""

from rowtailor.diagnostics import RowtailorError


class NotLoggedIn(RowtailorError):
    """Log in."""


class Denied(RowtailorError):
    """Ask someone with another role."""


class NotFound(RowtailorError):
    """Use another name."""


class Conflict(RowtailorError):
    """Someone else came first. Look at what they did, and try again."""


class TooSoon(RowtailorError):
    """Wait."""
