"""Brings the pages at the top of the repository into the site, with the README as its home."""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
}


def on_files(files: Files, config: MkDocsConfig, **_: Any) -> Files:
    for source, name in _PAGES.items():
        text = (Path(config.docs_dir).parent / source).read_text()
        files.append(File.generated(config, name, content=re.sub(r"\]\(docs/", "](", text)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace("](../CHANGELOG.md", "](CHANGELOG.md")
