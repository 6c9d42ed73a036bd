"""Sphinx configuration, for ``make docs``."""

import fastkmcc

project = "fastkmcc"
release = fastkmcc.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"  # The docstrings state the types.
autodoc_member_order = "bysource"
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = True
strip_signature_backslash = True
napoleon_use_rtype = False
