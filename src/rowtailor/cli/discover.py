"""`rowtailor discover`."""

import sys

from rowtailor.analysis.schemas import discover_schemas
from rowtailor.cli.arguments import Env, SpecFile
from rowtailor.formats.schema_file import to_schema_file
from rowtailor.spec.load import load_spec


def discover(spec_file: SpecFile, env: Env = None) -> None:
    """Print the tables' schemas, from the catalog alone. Other commands take them as --schemas.

    Example: rowtailor discover shop.yaml > schemas.json
    """
    sys.stdout.buffer.write(to_schema_file(discover_schemas(load_spec(spec_file, env=env))))
