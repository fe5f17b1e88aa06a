"""Options that hold templates, and the variables that each may use."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from rowtailor.compiler.templates.literals import is_template
from rowtailor.compiler.templates.sandbox import PLAIN, STRICT
from rowtailor.compiler.templates.template import parse_template

SETTINGS = ("config", "pipeline")
EVENT = ("record", "before", "op", "source", *SETTINGS)
PLAIN_SETTINGS = ("config", "parameters")
SLICES = ("stream_slice", "stream_partition", "stream_interval")
PLAIN_RECORD = ("record", *PLAIN_SETTINGS, "stream_state", *SLICES)

FOR_PLAIN_RECORDS = {"is_plain": True}
"""The validation context under which a step's options follow Airbyte's rules."""


@dataclass(frozen=True, slots=True)
class TemplateValidator:
    """Checks a template, and which variables it may use in a spec and on plain records."""

    in_spec: tuple[str, ...] = EVENT
    on_plain_records: tuple[str, ...] = PLAIN_RECORD
    is_condition: bool = field(default=False, kw_only=True)

    def check(self, source: Any, info: ValidationInfo) -> Any:
        is_plain = info.context == FOR_PLAIN_RECORDS
        if is_template(source) or (is_plain and isinstance(source, str)):
            template = parse_template(str(source), PLAIN if is_plain else STRICT)
            template.check_variables(self.on_plain_records if is_plain else self.in_spec)
            is_text = template.is_text
        else:
            is_text = True
        if self.is_condition and is_text and not is_plain:
            raise ValueError(
                "This condition gives text, so it would not be tested.",
                'Put all of it in one pair of braces: "{{ record.total > 100 }}".',
            )
        return source


def _digits_as_text(segment: Any) -> Any:
    return str(segment) if type(segment) is int else segment


Segment = Annotated[str, BeforeValidator(_digits_as_text)]
NameTemplate = Annotated[Segment, AfterValidator(TemplateValidator(SETTINGS).check)]
"""Part of a field's name. In a spec it cannot depend on the event, or the schema would."""
