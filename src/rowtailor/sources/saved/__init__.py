"""Saved events, in the layouts that Kafka's tools and sinks write."""

from rowtailor.sources.saved.chunks import Unfinished
from rowtailor.sources.saved.files import is_hidden, list_files, open_saved
from rowtailor.sources.saved.layouts import Format
from rowtailor.sources.saved.reading import Progress, read_saved

__all__ = [
    "Format",
    "Progress",
    "Unfinished",
    "is_hidden",
    "list_files",
    "open_saved",
    "read_saved",
]
