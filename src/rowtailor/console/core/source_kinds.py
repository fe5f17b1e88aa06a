"""What a source can say of its tables before it runs. Each function takes the source's `type`."""

from rowtailor.capture.source import SourceOptions
from rowtailor.connectors.others.options import OtherDatabaseOptions
from rowtailor.connectors.registry import SOURCES
from rowtailor.options import type_names


def has_catalog(source_type: object) -> bool:
    """Whether it lists tables to choose from. Files and topics bring their own."""
    model = _model_of(source_type)
    return model is not None and "tables" in model.model_fields and not is_opaque(source_type)


def is_opaque(source_type: object) -> bool:
    """Whether only its connector can reach it, so that nothing is known until events come."""
    model = _model_of(source_type)
    return model is not None and issubclass(model, OtherDatabaseOptions)


def _model_of(source_type: object) -> type[SourceOptions] | None:
    for model in SOURCES:
        if source_type in type_names(model):
            return model
    return None
