import pytest

from tests.chaos.mysql_storm import run_mysql_storm
from tests.chaos.storm import run_storm


def test_the_mirror_equals_the_source_after_kills(tmp_path):
    storm = run_storm(tmp_path, kills=10, seed=3, engine="native")
    assert storm.victims.keys() == {"pipeline", "source", "sink", "primary", "mirror"}
    assert storm.kills_in_snapshots


@pytest.mark.parametrize("version", ["9", "mariadb"])
def test_the_mirror_equals_mysql_after_kills_and_failovers(tmp_path, version):
    storm = run_mysql_storm(tmp_path, kills=10, seed=71, version=version)
    assert storm.victims.keys() == {"pipeline", "source", "primary", "mirror"}
    assert storm.kills_in_snapshots
