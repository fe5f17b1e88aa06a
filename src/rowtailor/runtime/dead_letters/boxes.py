"""Which box a pipeline has."""

from pathlib import Path

from rowtailor.connectors.kafka.source.options import KafkaSourceOptions
from rowtailor.runtime.dead_letters.box import Box
from rowtailor.runtime.dead_letters.file_box import FileBox
from rowtailor.spec import Spec
from rowtailor.spec.pipeline import pipeline_of


def open_box(spec: Spec, state_dir: Path | None) -> Box:
    """Opening it makes nothing."""
    source, pipeline = pipeline_of(spec, state_dir)
    if not isinstance(source, KafkaSourceOptions):
        return FileBox(pipeline.state)
    topics = source.connect(pipeline)
    from rowtailor.runtime.dead_letters.topic_box import TopicBox

    return TopicBox(topics, takes_letters=spec.on_error == "dead_letter")
