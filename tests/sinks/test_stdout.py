import io
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import pytest

from rowtailor.testing.contract import LogContract, Target, events_in


class StandardOutput(Target):
    def __init__(self, capture):
        self.sink = {"type": "stdout"}
        self._capture, self._written = capture, b""

    def events(self, table):
        self._written += self._capture.readouterr().out
        return events_in(self._written.splitlines(), table)

    @contextmanager
    def away(self):
        with (
            Path("/dev/full").open("wb", buffering=0) as full,
            redirect_stdout(io.TextIOWrapper(full)),
        ):
            yield


class TestContract(LogContract):
    @pytest.fixture
    def target(self, capsysbinary):
        return StandardOutput(capsysbinary)
