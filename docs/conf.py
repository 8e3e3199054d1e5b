"""Sphinx's settings. The source is the whole repository, so links work there and on the site."""

import re

project = html_title = "sparktf"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md"]
exclude_patterns = [".*", "build"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "code"
autodoc_member_order = "bysource"
maximum_signature_line_length = 80


def add_navigation(app, name, source):
    """A section for each row of the README's last table, with the pages that it links to."""
    if name != root_doc:
        return
    table = source[0].partition("## Docs")[2]
    for caption, links in re.findall(r"^\| (.+?) \| (\[.+) \|$", table, re.M):
        pages = "\n".join(re.findall(r"\]\((\S+)\.md\)", links))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def setup(app):
    app.connect("source-read", add_navigation)
