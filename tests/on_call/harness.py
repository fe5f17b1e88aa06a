"""A run on a thread, watched as a scraper would, and a proxy whose connections go silent."""

import json
import threading
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from prometheus_client.parser import text_string_to_metric_families

from rowtailor.runtime.monitor import Monitor
from rowtailor.runtime.run import run_pipeline
from rowtailor.runtime.sampler import sampling
from rowtailor.spec.load import load_spec
from tests.support.pipeline import wait_until
from tests.support.proxy import Proxy


class SilentProxy(Proxy):
    """A stranded connection stays open at both ends for good, and forwards nothing."""

    def __init__(self, host, port):
        self.stranded, self._sent, self._trigger = set(), {}, None
        super().__init__(host, port)

    def strand(self, having_sent=b""):
        """Those that are open, and that have begun with these bytes somewhere."""
        self.stranded |= {each for each, sent in list(self._sent.items()) if having_sent in sent}

    def strand_next(self, sending):
        """The next connection to send these bytes. They do not arrive."""
        self._trigger = sending

    def _forward(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._sent[source] = (self._sent.get(source, b"") + data)[: 1 << 13]
                if (trigger := self._trigger) and trigger in data:
                    self._trigger = None
                    self.stranded.add(source)
                self._is_open.wait()
                if self.stranded & {source, target}:
                    return
                target.sendall(data)
        self._is_open.wait()
        if not self.stranded & {source, target}:
            self._end(source)
            self._end(target)


class Scraped(Monitor):
    def __init__(self, **options):
        super().__init__("shop", None, **options)
        self.outages = []

    def on_outage(self, side, outage):
        super().on_outage(side, outage)
        self.outages += [(side, outage.message)] if outage else []

    def samples(self):
        families = text_string_to_metric_families(self.answer("/metrics")[2].decode())
        return [sample for family in families for sample in family.samples]

    def value(self, name, **labels):
        found = (s for s in self.samples() if (s.name, s.labels) == (f"rowtailor_{name}", labels))
        return next((each.value for each in found), None)

    def health(self):
        """The status, and the codes of liveness and readiness."""
        (alive, _, body), (ready, *_) = self.answer("/healthz"), self.answer("/readyz")
        return json.loads(body)["status"], alive, ready


def write_spec(folder, **spec):
    (file := folder / "shop.yaml").write_text(json.dumps({"name": "shop", **spec}))
    return load_spec(file)


@contextmanager
def running(spec):
    """Gives the monitor. Its `until` waits for a condition, and raises what ends the run."""
    monitor, stop, outcome = Scraped(), threading.Event(), Future()

    def run():
        try:
            outcome.set_result(run_pipeline(spec, should_stop=stop.is_set, watchers=[monitor]))
        except BaseException as error:
            outcome.set_exception(error)

    def until(condition, timeout_s=60):
        wait_until(lambda: outcome.done() or condition(), timeout_s, 0.05)
        assert not outcome.done(), outcome.result()

    monitor.until = until
    with sampling(spec, None, monitor.on_sample):
        threading.Thread(target=run, daemon=True).start()
        try:
            yield monitor
        finally:
            stop.set()
            outcome.exception(60)
    outcome.result()


def ids_in(file):
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return {id_ for line in lines for id_ in map(int, json.loads(line)["key"].values())}
