"""The manual as a site."""

import json
import re

from mkdocs.commands.build import build
from mkdocs.config import load_config

from tests.manual.page import ROOT


def test_the_site_has_every_page_and_loads_nothing_from_other_hosts(tmp_path):
    config = load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path))
    config.plugins.on_startup(command="build", dirty=False)
    build(config)  # It is strict: a broken link or a page outside the nav raises.

    home = (tmp_path / "index.html").read_text("utf-8")
    menu = home[home.index("<nav") : home.index("</nav>")]
    pages = [f"{page.stem}/" for page in ROOT.glob("docs/*.md") if page.stem != "index"]
    assert [page for page in pages if f'href="{page}"' not in menu] == []
    found = json.loads((tmp_path / "search/search_index.json").read_text("utf-8"))["docs"]
    assert {*pages, "CHANGELOG/"} <= {entry["location"] for entry in found}
    # With flat URLs, docs/search.md would overwrite the page of search results.
    assert "mkdocs-search-results" in (tmp_path / "search.html").read_text("utf-8")
    assert "CREATE TABLE orders" in (tmp_path / "examples/shop.sql/index.html").read_text("utf-8")

    remote = re.compile(r"""(?:\bsrc=|<link\b[^>]*href=|url\(|@import )["']?(?:https?:)?//""")
    loaded = [*tmp_path.rglob("*.html"), *tmp_path.rglob("*.css")]
    assert [file.name for file in loaded if remote.search(file.read_text("utf-8"))] == []
