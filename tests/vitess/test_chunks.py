from types import SimpleNamespace

from rowtailor.capture.chunks import TableSnapshot
from rowtailor.connectors.vitess.catalog import Column, Table
from rowtailor.connectors.vitess.chunks import VitessChunks


def test_a_sink_s_own_snapshot_stays_its_own_after_a_resharding():
    client = SimpleNamespace(query=lambda shard, sql: [])
    tables = {"lab.pets": Table("pets", (Column("id", "int", "int", None, "NO", "1"),))}
    chunks = VitessChunks(
        client, ["-80", "80-"], tables, {}, schemas=[], snapshots=[], rows_per_second=None
    )
    begun = TableSnapshot(
        "lab.pets", layout=("0", "id int"), after=("0", "7"), until=("9",), sinks=("new",)
    )
    assert chunks.plan([begun]) == [TableSnapshot("lab.pets", sinks=("new",))]
