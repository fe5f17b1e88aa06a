"""Test a spec and your own sink on changes that you write by hand, with no database."""

from rowtailor.models.changes import Change, Table
from rowtailor.testing.pipeline import run, shape

__all__ = ["Change", "Table", "run", "shape"]
