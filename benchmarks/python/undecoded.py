"""undecoded.py SOURCE WORK SLOT ROWS: take the server's messages, and do nothing with them."""

import json
import sys
import time

from rowtailor.connectors.postgres.native.session import open_session, read_copy_data, run_command
from rowtailor.connectors.postgres.native.walsender import Walsender
from rowtailor.connectors.postgres.options import PostgresOptions

FEW_MESSAGES = 2000

source, work, slot, rows = sys.argv[1:]
options = PostgresOptions.model_validate(json.loads(source))
with open_session(options, to_replicate=work == "stream") as connection:
    if work == "stream":
        list(Walsender(connection).start(slot, "peer", 0))
        missing = int(rows) * 102 // 100  # Each hundred rows have a BEGIN and a COMMIT.
    else:
        list(run_command(connection, "COPY orders TO STDOUT"))
        missing = int(rows)
    while missing > 0:
        count = len(read_copy_data(connection)[0])
        missing -= count
        # The server is slower while its reader keeps up, so let the socket fill again.
        if work == "stream" and count < FEW_MESSAGES:
            time.sleep(0.05)
