"""Sphinx's settings. The site's root is the repository's, so links work there as in a clone."""

import ringload

project = "ringload"
release = ringload.__version__
copyright = "the ringload authors"

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "bench/README.md"]
html_theme = "furo"
html_title = f"ringload {release}"
myst_heading_anchors = 4
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_mock_imports = ["accelerate"]
toc_object_entries_show_parents = "hide"

SIDEBAR = {
    "Start": "tutorial install migrating",
    "How-to": "how-to/classification how-to/detection how-to/hugging-face how-to/tables "
    "how-to/text how-to/video how-to/audio how-to/remote-storage how-to/many-gpus "
    "how-to/own-source-or-op",
    "Data": "sources list-files tables datasets streams text detection video audio storage mixing",
    "Training": "ops augmentation gpu resume bottlenecks trainers extending",
    "Reference": "api commands examples glossary benchmarks ../CHANGELOG",
    "Working on ringload": "design contributing gpu-kit ../bench/README",
}


def add_sidebar(app, name, source):
    """Sphinx wants the contents in the first page, where they would spoil the README."""
    for caption, pages in SIDEBAR.items() if name == root_doc else ():
        entries = "\n".join(f"docs/{page}" for page in pages.split())
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def setup(app):
    app.connect("source-read", add_sidebar)
