"""`rowtailor models`."""

import sys

from rowtailor.analysis.schemas import compile_plans, load_schemas
from rowtailor.cli.arguments import Env, SchemasFile, Sink, SpecFile
from rowtailor.models.generate import to_module_source
from rowtailor.spec.load import load_spec


def models(
    spec_file: SpecFile, schemas_file: SchemasFile = None, sink: Sink = None, env: Env = None
) -> None:
    """Print a Python module with a typed class for each table's rows, as the spec shapes them.

    Example: rowtailor models shop.yaml > rows.py
    """
    spec = load_spec(spec_file, env=env).for_one_sink(sink)
    plans = compile_plans(spec, load_schemas(spec, schemas_file))
    sys.stdout.buffer.write(to_module_source([plan.output for plan in plans]).encode())
