"""An update that lacks a large value for good."""

from rowtailor.events.event import Event


class SupersededEvent(Event):
    """A later change replaced or deleted the value before the source could read it again.

    That change follows in the stream, and carries all that this one has changed.
    """
