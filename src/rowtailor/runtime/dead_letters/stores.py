"""Which store a pipeline has."""

from pathlib import Path

from rowtailor.connectors.kafka.source.options import KafkaSourceOptions
from rowtailor.runtime.dead_letters.file_store import FileStore
from rowtailor.runtime.dead_letters.store import DeadLetterStore
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of


def open_store(spec: Spec, state_dir: Path | None) -> DeadLetterStore:
    """Opening it makes nothing."""
    source, pipeline = pipeline_of(spec, state_dir)
    if isinstance(source, KafkaSourceOptions):
        topics = source.connect(pipeline)
        from rowtailor.runtime.dead_letters.topic_store import TopicStore

        return TopicStore(topics, takes_letters=spec.on_error == "dead_letter")
    if spec.state is None:
        return FileStore(pipeline.state)
    from rowtailor.runtime.dead_letters.postgres_store import PostgresLetters

    return PostgresLetters(pipeline.state)
