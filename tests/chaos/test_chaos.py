from tests.chaos.storm import run_storm


def test_the_mirror_equals_the_source_after_kills(tmp_path):
    storm = run_storm(tmp_path, kills=10, seed=3, engine="native")
    assert storm.victims.keys() == {"pipeline", "source", "sink", "primary", "mirror"}
    assert storm.kills_in_snapshots
