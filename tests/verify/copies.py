"""A source database and its mirror, with the pipeline and `verify` run in this process."""

import json
import subprocess
from contextlib import contextmanager

from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import load_spec
from rowtailor.verify.run import verify_tables
from tests.support.pipeline import ROWTAILOR, wait_until

SALT = {"salt": "pepper"}


class Copy:
    def __init__(self, folder, database, mirror):
        self.database, self.mirror, self.file = database, mirror, folder / "shop.yaml"
        self.state = folder / ".rowtailor" / "shop"
        self.write()

    def write(self, source=None, **spec):
        source = {**self.database.source, "tables": "public.*", **(source or {})}
        spec = {"name": "shop", "source": source, "sink": self.mirror.sink, **spec}
        self.file.write_text(json.dumps(spec))
        return self

    def catch_up(self):
        """Gives the number of records that were delivered."""
        sizes = []
        spec = load_spec(self.file)
        run_pipeline(spec, until_caught_up=True, on_delivered=lambda b: sizes.append(b.size))
        wait_until(lambda: not self._is_running())
        return sum(sizes)

    @contextmanager
    def running(self):
        process = subprocess.Popen([ROWTAILOR, "run", self.file])
        try:
            wait_until(self._is_running)
            yield process
            assert process.poll() is None
        finally:
            process.kill()
            process.wait()
            wait_until(lambda: not self._is_running())

    def _is_running(self):
        query = "SELECT 1 FROM pg_replication_slots WHERE active AND slot_name = 'rowtailor_shop'"
        return bool(self.database.execute(query))

    def plant(self, *statements):
        for statement in statements:
            self.mirror.query(statement)

    def verify(self, *tables, **options):
        """The reports, by each table's bare name."""
        reports = verify_tables(load_spec(self.file), None, tables, **options)
        return {report.table.partition(".")[2]: report for report in reports}

    def findings(self, **options):
        """Each count that is not zero, but for that of the rows."""
        return {
            (table, kind): count
            for table, report in self.verify(**options).items()
            for kind in ("missing", "extra", "different", "pending")
            if (count := getattr(report, kind))
        }
