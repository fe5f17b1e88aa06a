"""MkDocs hooks that add the changelog, the contributors' guide and the examples to the site.

Links are written for the repository, in which those files are beside docs/. On the site they are
inside it.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
_PAGES = ("CHANGELOG.md", "CONTRIBUTING.md", "examples/README.md")
_SOURCES = ("", ".json", ".py", ".sh", ".sql", ".yaml")
_EXAMPLE_LINK = re.compile(r"\]\(((?:\.\./)?[\w./-]+)\)")


def on_files(files, config):
    for name in _PAGES:
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))
    # Only what a page links to is published. Running an example leaves state and rows beside it.
    linked = {
        example
        for page in files.documentation_pages()
        for link in _EXAMPLE_LINK.findall(page.content_string)
        if (example := _example_at(page, link))
    }
    for example in sorted(linked):
        name = f"{example.relative_to(ROOT)}.md"
        files.append(File.generated(config, name, content=_to_listing(example)))


def on_page_markdown(markdown, page, **_):
    def to_listing_link(match):
        return f"]({match[1]}.md)" if _example_at(page.file, match[1]) else match[0]

    if page.file.abs_src_path is None:
        return markdown
    markdown = _EXAMPLE_LINK.sub(to_listing_link, markdown)
    # GitHub needs a backslash before a pipe in a table's code, and MkDocs would show it.
    markdown = re.sub(r"(?m)^\|.*", lambda row: row[0].replace(r"\|", "|"), markdown)
    if page.file.src_uri in _PAGES:
        return re.sub(r"(\]\((?:\.\./)?)docs/", r"\1", markdown)
    return markdown.replace("](../", "](")


def _example_at(page, link):
    """The example's file or folder that a link leads to, if it leads to one."""
    target = (Path(page.abs_src_path).parent / link).resolve()
    is_example = target.is_relative_to(ROOT / "examples") and target.suffix != ".md"
    return target if is_example and target.exists() else None


def _to_listing(example):
    """A page that shows a file, or the source files of a folder."""
    title = f"# {example.relative_to(ROOT)}\n"
    if example.is_file():
        return f"{title}\n```\n{example.read_text('utf-8')}```\n"
    sources = (f for f in sorted(example.iterdir()) if f.suffix in _SOURCES and f.is_file())
    return title + "".join(f"\n## {f.name}\n\n```\n{f.read_text('utf-8')}```\n" for f in sources)
