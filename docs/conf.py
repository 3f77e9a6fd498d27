"""Settings for `sphinx-build docs OUTPUT`."""

project = "lazyops"
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_remove_toctrees",
]
templates_path = ["_templates"]
html_theme = "furo"
default_role = "literal"
myst_heading_anchors = 3

# reference.md lists the public names, and each gets a page in generated/.
autosummary_generate = ["reference.md"]
autosummary_filename_map = {"lazyops.Function": "lazyops.Function-class"}  # Some file systems ignore case.
remove_from_toctrees = ["generated/*"]  # They would fill the sidebar of every page.
autodoc_member_order = "alphabetical"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # The docstrings give the types in plainer words.
napoleon_google_docstring = False
napoleon_use_rtype = False
