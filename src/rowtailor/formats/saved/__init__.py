"""Saved events, in the layouts that Kafka's tools and sinks write."""

from rowtailor.formats.saved.chunks import Unfinished
from rowtailor.formats.saved.files import is_hidden, list_files, open_saved
from rowtailor.formats.saved.layouts import Format
from rowtailor.formats.saved.reading import Progress, read_saved

__all__ = [
    "Format",
    "Progress",
    "Unfinished",
    "is_hidden",
    "list_files",
    "open_saved",
    "read_saved",
]
