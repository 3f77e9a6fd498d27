"""Settings for `sphinx-build docs OUTPUT`."""

project = "lazyops"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
default_role = "literal"
myst_heading_anchors = 3
autodoc_member_order = "alphabetical"
autodoc_preserve_defaults = True
python_use_unqualified_type_names = True
