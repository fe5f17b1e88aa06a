"""python -m tools.console_screenshot: take docs/console.png, a screenshot of the wizard."""

import tempfile
from pathlib import Path

from rowtailor.demo.postgres import throwaway_postgres
from tests.support.browser import Tab, launched, served
from tests.support.console import staffed_console
from tests.support.database import fresh_database

SCREENSHOT = Path(__file__).parents[1] / "docs" / "console.png"
_SIZE = {"width": 1120, "height": 838}
_TABLE = """CREATE TABLE orders (
    id int PRIMARY KEY, email text, status text, total numeric(8, 2), placed_at timestamptz
); ALTER TABLE orders REPLICA IDENTITY FULL"""
_SPEC = {
    "values": {"decimals": "text", "timestamps": "iso"},
    "transforms": [
        {"type": "Keep", "rules": [{"column": "total", "greater_than": 10}]},
        {"type": "Shape", "as": "row", "metadata": ["op"]},
        {"type": "RenameFields", "fields": {"email": "contact"}},
        {"type": "AddFields", "fields": [{"path": ["pipeline"], "value": "{{ pipeline.name }}"}]},
    ],
}


def take_screenshot() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        throwaway_postgres() as server,
        fresh_database(server) as database,
        staffed_console(Path(folder)) as team,
        served(Path(folder)) as url,
        launched() as browser,
    ):
        database.execute(_TABLE)
        team.create(database, **_SPEC)
        tab = Tab(browser, url, "editor")
        tab.page.set_viewport_size(_SIZE)
        tab.open("/pipelines/shop/edit?step=transform")
        tab.see("Delivered")
        tab.page.screenshot(path=SCREENSHOT, animations="disabled")


if __name__ == "__main__":
    take_screenshot()
