"""The `stdout` sink."""

import sys
from typing import Literal

from rowtailor.connectors.sink import SinkContext, SinkOptions
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.protocols import Sink
from rowtailor.formats.writer import to_lines


class StdoutOptions(SinkOptions):
    """Writes one event a line to standard output."""

    type: Literal["stdout"]

    def open(self, context: SinkContext) -> Sink:
        return StdoutSink(self.schemas)


class StdoutSink(Sink):
    def __init__(self, with_schemas: bool) -> None:
        self._with_schemas = with_schemas

    def write(self, batch: Batch) -> None:
        try:
            sys.stdout.buffer.write(to_lines(batch, with_schemas=self._with_schemas))
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            raise  # The reader has had enough, as `head` does. The command ends without a word.
        except OSError as error:
            raise RowtailorError(
                f"Cannot write to standard output: {error.strerror}.",
                "Make room where it leads, and run again. Nothing is lost.",
            ) from error

    def close(self) -> None:
        pass
