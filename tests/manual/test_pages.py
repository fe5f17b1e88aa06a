"""What holds for every page of the manual."""

import re
from importlib import import_module
from pathlib import Path

import pytest

from tests.manual.page import (
    FOLLOWED,
    NOT_RUN,
    PAGES,
    ROOT,
    Page,
    assert_shows,
    examples_in,
    follows,
)


def test_every_page_with_an_example_has_a_test():
    for module in Path(__file__).parent.glob("test_*.py"):
        import_module(f"tests.manual.{module.stem}")
    assert [page for page in PAGES if any(examples_in(page)) and page not in FOLLOWED] == []


def test_an_example_that_its_pages_test_leaves_out_fails_it(tmp_path):
    path = tmp_path / "new.md"
    path.write_text("```sh\necho old\necho new\n```\n")
    test = follows(path)(lambda page: page.run("echo old"))
    with pytest.raises(AssertionError, match="No test runs"):
        test(Page(path, tmp_path))


def test_shown_output_may_differ_only_in_positions_sizes_and_dots():
    assert_shows("...\nat 0/2C5F480\nlag 184 bytes\n", "first\nat 1/AB\nlag 1.2 kB\n")
    for printed in ("at 1/AB\nbehind 1.2 kB\n", "at 1/AB\nlag 1.2 kB\nmore\n"):
        with pytest.raises(AssertionError):
            assert_shows("at 0/2C5F480\nlag 184 bytes\n", printed)


def test_each_line_that_is_not_run_is_still_in_the_manual():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert [start for start in NOT_RUN if f"\n{start}" not in manual] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_link_leads_to_a_page_and_a_heading(path):
    for link, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", path.read_text("utf-8")):
        target = path.parent / link if link else path
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), flags=re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{link}#{anchor}"


@pytest.mark.parametrize("name", ["README.md", "docs/index.md"])
def test_the_tables_of_contents_list_every_page(name):
    contents = ROOT / name
    links = re.findall(r"\]\(([^)#]+)", contents.read_text("utf-8"))
    listed = {contents, *(contents.parent / link for link in links)}
    assert set(ROOT.glob("docs/*.md")) - listed == set()
