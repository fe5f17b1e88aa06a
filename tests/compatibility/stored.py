"""What the recording of the samples and their tests must agree on."""

import json
from base64 import urlsafe_b64encode
from pathlib import Path

from pydantic_core import to_jsonable_python

from rowtailor.console.core import accounts, audit, drafts, environments, policy, secrets, templates
from rowtailor.console.core.versions import list_versions
from tests.sinks.table.events import VISITS, Table
from tests.support.console import url_of
from tests.support.pipeline import rowtailor
from tests.support.saved import MONEY, TEXT

RELEASES = Path(__file__).with_name("releases")
STATE = ".rowtailor/shop"
ENVIRONMENT_STATE = ".rowtailor/shop@production"
CONSOLE_KEY = urlsafe_b64encode(bytes(32))

SPEC = """\
version: 1
name: shop
source: {type: file, paths: [events.jsonl]}
transforms:
  - {type: Shape, as: row}
  - {type: CastFields, tables: [items], fields: {size: integer}}
on_error: dead_letter
"""
ITEMS = Table(size=TEXT, price=MONEY)
EVENTS = [
    ITEMS.insert(1, "38", "ELM="),
    ITEMS.insert(2, "40.5", None),
    ITEMS.insert(3, "42", None),
    VISITS.insert("home"),
]
HISTORY_SPEC = """\
version: 1
name: shop
environment: production
source: {type: file, paths: [events.jsonl]}
"""
HISTORY_EVENTS = [ITEMS.insert(1, "38", None), ITEMS.update(1, "39", None)]


def to_text(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_spec(folder, text, mirror, **options):
    (folder / "shop.yaml").write_text(f"{text}sink: {json.dumps(mirror.sink | options)}\n")


def with_state_in(text, mirror):
    return f"{text}state: {json.dumps({'url': url_of(mirror.database)})}\n"


def succeed(*arguments):
    result = rowtailor(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def console_answers(admin):
    """What an admin sees of all that the console keeps."""
    answers = {
        "users": accounts.list_users(admin),
        "environments": environments.list_environments(admin),
        "policy": policy.get_policy(admin),
        "secrets": secrets.list_secrets(admin),
        "templates": templates.list_templates(admin),
        "draft": drafts.get_draft(admin, "shop"),
        "versions": list_versions(admin, "shop"),
        "oldest in the audit log": audit.read_audit_log(admin)[-5:],
    }
    return to_jsonable_python(answers)
