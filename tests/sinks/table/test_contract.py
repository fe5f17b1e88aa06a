import pytest

from rowtailor.connectors.mirror.modes import Mode
from rowtailor.testing.contract import MirrorContract
from tests.sinks.table.mirrors import SqliteMirror
from tests.sinks.table.versions import in_mode


class TestTableSink(MirrorContract):
    pass


@pytest.mark.parametrize("mode", ["soft_delete", "history"])
class TestModes(MirrorContract):
    """The current rows are as in a plain mirror."""

    @pytest.fixture
    def target(self, tmp_path, mode):
        return in_mode(SqliteMirror(tmp_path / "mirror.db"), mode, synced_at=True)

    def rows_in(self, target, table):
        own = Mode(target.sink["mode"], has_synced_at=True).columns
        rows = target.rows(table)
        current = (r for r in rows if (r.get("_deleted_at") or r.get("_valid_to")) is None)
        return [{name: row[name] for name in row if name not in own} for row in current]


@pytest.mark.proof
class TestModesInEachDatabase(TestModes):
    @pytest.fixture
    def target(self, mirror, mode):
        return in_mode(mirror, mode, synced_at=True)
