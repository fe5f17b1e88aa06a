"""An update that lacks a large value for good."""

from rowtailor.events.event import Event
from rowtailor.events.passed_over import PassedOver


class SupersededEvent(Event, kw_only=True):
    """A later change replaced or deleted the value before the source could read it again.

    That change follows in the stream, and carries all that this one has changed.
    """

    passed_over: PassedOver
    """The counts of its batch. Only the filter knows whether it can do without the value."""
