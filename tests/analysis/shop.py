"""Tables for tests that need no database, written as a schema file."""

import json

from rowtailor.spec.load import parse_spec
from tests.support.saved import INT, MONEY, TEXT, column

ID = INT | {"optional": False}
TOTAL = MONEY | {"parameters": {"scale": "2", "connect.decimal.precision": "10"}}
POINT = column("struct", fields=[column("double", field="x")])
POSTGRES = "{type: postgres, database: shop, user: cdc, password: {env: NOT_SET}, tables: '*'}"


def table(name, identity="full", caveats=None, **columns):
    entries = [
        {"name": each, "database_type": "some type", "schema": block}
        | ({"caveat": caveats[each]} if each in (caveats or ()) else {})
        for each, block in {"id": ID, **columns}.items()
    ]
    return {
        "name": f"public.{name}",
        "connector": "postgresql",
        "key": ["id"],
        "replica_identity": identity,
        "columns": entries,
    }


ORDERS = table("orders", email=TEXT, status=TEXT, total=TOTAL, meta=POINT)
PETS = table("pets", ["id"], pet_name=TEXT | {"optional": False}, legs=INT)


def write_schemas(folder, *tables):
    path = folder / "schemas.json"
    path.write_text(json.dumps({"version": 1, "tables": tables or [ORDERS, PETS]}))
    return path


def spec_text(text, source=POSTGRES):
    return f"name: shop\nsource: {source}\n{text}"


def spec_of(text, source=POSTGRES):
    return parse_spec(spec_text(text, source), "shop.yaml")


def on_rows(*steps):
    return f"transforms: [{{type: Shape}}, {', '.join(steps)}]"
