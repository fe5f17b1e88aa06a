"""The page on sinks has all of their keys. tests/manual runs its examples."""

from pathlib import Path

from rowtailor.connectors.http import HttpSinkOptions
from rowtailor.connectors.python import PythonSinkOptions
from rowtailor.connectors.redis import RedisSinkOptions

PAGE = (Path(__file__).parents[2] / "docs" / "sinks.md").read_text("utf-8")


def test_every_key_is_described():
    models = (HttpSinkOptions, RedisSinkOptions, PythonSinkOptions)
    assert [key for model in models for key in model.model_fields if f"`{key}" not in PAGE] == []
