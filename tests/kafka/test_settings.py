"""The settings that librdkafka is given. It needs no broker."""

import pytest
from confluent_kafka import Producer

from rowtailor.connectors.kafka.cluster import Cluster
from rowtailor.connectors.kafka.writer import Writer


@pytest.mark.parametrize("timeout_s", [2, 30, 900])
@pytest.mark.parametrize("transaction_id", [None, "shop"])
def test_a_producer_takes_every_timeout_that_a_spec_may_have(timeout_s, transaction_id):
    writer = Writer(Cluster("no broker", {}, timeout_s), transaction_id=transaction_id)
    assert Producer(writer._settings).flush(0) == 0
