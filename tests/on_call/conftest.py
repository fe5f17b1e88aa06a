from contextlib import ExitStack, closing

import pytest

from rowtailor.capture import loop
from rowtailor.connectors import watchdog
from rowtailor.runtime import retry, sampler
from tests.on_call.harness import SilentProxy
from tests.support.mysql import mysql, mysql_database  # noqa: F401


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(watchdog, "ASK_AFTER_S", 0.5)
    monkeypatch.setattr(loop, "POLL_INTERVAL_S", 0.2)
    monkeypatch.setattr(retry, "FIRST_RETRY_S", 0.05)
    monkeypatch.setattr(retry, "LONGEST_RETRY_S", 0.2)
    monkeypatch.setattr(sampler, "INTERVAL_S", 0.2)


@pytest.fixture(params=["quick", pytest.param("defaults", marks=pytest.mark.proof)])
def timeouts(request):
    if request.param == "quick":
        request.getfixturevalue("quick")
    return request.param


@pytest.fixture(autouse=True)
def no_silence_is_remembered(monkeypatch):
    monkeypatch.setattr(watchdog.Watchdog, "_silent_at_s", watchdog.Watchdog._silent_at_s)
    monkeypatch.setattr(watchdog.Watchdog, "_last_given_up", {})


@pytest.fixture
def proxy_to():
    with ExitStack() as proxies:
        yield lambda port: proxies.enter_context(closing(SilentProxy("127.0.0.1", port)))
