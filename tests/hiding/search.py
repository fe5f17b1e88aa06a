"""Looking for a planted value in all that a pipeline leaves behind."""

import json
import logging

from rowtailor.analysis.check import check_file
from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import load_spec

SECRET = "s3cr3t-4111"


def files_with_secret(folder, *but_for):
    files = (each for each in folder.rglob("*") if each.is_file() and each.name not in but_for)
    return [str(each.relative_to(folder)) for each in files if SECRET.encode() in each.read_bytes()]


def run(pipeline):
    """Run until caught up, in this process. Gives why it stopped, or None if it did not."""
    try:
        run_pipeline(load_spec(pipeline.file), until_caught_up=True)
    except RowtailorError as error:
        logging.getLogger("rowtailor").error("%s", error)
        return str(error)
    return None


def errors_of(pipeline):
    return [each.code.label for each in check_file(pipeline.file) if each.is_error]


def delivered(pipeline):
    """The rows after each change."""
    values = (event["value"] for event in pipeline.events() if event["value"])
    rows = (each["after"] if "op" in each else each for each in values)
    return [{n: cell for n, cell in row.items() if n != "__deleted"} for row in rows if row]


def save(path, *records):
    with path.open("a") as saved:
        saved.writelines(json.dumps(record) + "\n" for record in records)
