"""A template without what makes no difference to its result: spacing, quotes and renames."""

from collections.abc import Iterator, Mapping
from typing import Any

from jinja2 import nodes

from rowtailor.compiler.context import Context
from rowtailor.compiler.lineage import Column
from rowtailor.compiler.templates.options import SETTINGS
from rowtailor.compiler.templates.sandbox import STRICT
from rowtailor.compiler.templates.template import column_access, parse_template

COPY = "copy"
RANDOM = "| random"


def normal_form_of(source: str, columns: Mapping[str, Column], context: Context) -> Any:
    """Templates with equal normal forms give equal results. A copy is `(COPY, derivation)`."""
    template = parse_template(str(source), STRICT)

    def spell(node: Any) -> object:
        if isinstance(node, list):
            return tuple(map(spell, node))
        if not isinstance(node, nodes.Node):
            return repr(node)
        if isinstance(node, nodes.Getitem) and (read := column_access(node, ("record", *SETTINGS))):
            holder, name = read
            if holder in SETTINGS:
                return normal_form_of_constant(getattr(context, holder).get(name))
            if name in columns:
                return (COPY, columns[name].derivation)
        if isinstance(node, nodes.Name) and node.name in SETTINGS:
            return repr(getattr(context, node.name))
        return (type(node).__name__, *(spell(getattr(node, name)) for name in node.fields))

    return spell(template.expression or template.tree.body)


def inputs_of(form: object) -> Iterator[str]:
    """What a normal form reads beside columns, such as `op`, `source.lsn`, `now_utc` or RANDOM."""
    match form:
        case ("Getitem", ("Name", "'source'", _), ("Const", str(field)), _):
            yield "source." + field.strip("'")
        case ("Name", str(name), _):
            yield name.strip("'")
        case ("Filter", _, "'random'", *_):
            yield RANDOM
        case tuple():
            for part in form:
                yield from inputs_of(part)


def normal_form_of_constant(value: object) -> tuple[str, str]:
    return ("Const", repr(value))


def constant_text(source: str, context: Context) -> str | None:
    """The text of a template that is the same for every event."""
    template = parse_template(str(source), STRICT)
    is_random = any(node.name == "random" for node in template.tree.find_all(nodes.Filter))
    if is_random or not template.variables <= set(SETTINGS):
        return None
    try:
        value = template.render({name: getattr(context, name) for name in SETTINGS})
    except Exception:
        return None  # The plan reports the template's error.
    return str(value) if isinstance(value, str) else None
