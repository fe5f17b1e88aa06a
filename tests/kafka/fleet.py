"""A pipeline on topics of its own, and its workers."""

import json
import subprocess
from uuid import uuid4

from rowtailor.connectors.registry import load_connector
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import load_spec
from rowtailor.spec.pipeline import pipeline_of
from tests.support.pipeline import ROWTAILOR, rowtailor


class Fleet:
    def __init__(self, kafka, folder):
        self.kafka, self.folder = kafka, folder
        self.name = f"shop{uuid4().hex[:8]}"
        self.topic = f"{self.name}.public.items"
        self.output = f"clean.{self.topic}"
        self.file = folder / "shop.yaml"
        self.workers = []

    def write(self, source=(), sink=(), **spec):
        cluster = {"type": "kafka", "brokers": self.kafka.address}
        sink = dict(sink)
        spec = {
            "name": self.name,
            "source": cluster | {"topics": f"{self.name}.*"} | dict(source),
            "sink": sink if "type" in sink else cluster | {"topic": "clean.{destination}"} | sink,
            **spec,
        }
        self.file.write_text(json.dumps(spec))
        self.spec = load_spec(self.file)
        return self

    def send(self, *records, partitions=1):
        """Records as `tests.support.saved.Table` writes them."""
        if not self.kafka.partitions(self.topic):
            self.kafka.create(self.topic, partitions)
        self.kafka.send(self.topic, [(each["key"], each["value"]) for each in records])

    def catch_up(self):
        run_pipeline(self.spec, until_caught_up=True)
        return self.kafka.events(self.output)

    def command(self, *words):
        return rowtailor(*words[0].split(), self.file, *words[1:])

    def start(self, *options):
        log = self.folder / f"worker-{len(self.workers)}.txt"
        with log.open("w") as stderr:
            worker = subprocess.Popen([ROWTAILOR, "run", self.file, *options], stderr=stderr)
        worker.log = log.read_text
        self.workers.append(worker)
        return worker

    @property
    def status(self):
        source, pipeline = pipeline_of(self.spec)
        return load_connector(source, pipeline).status()
