"""The manual as a site, which `make docs` builds. The reference comes from the docstrings."""

import inspect
import re

from sphinx.util.inspect import stringify_signature

from nearwise import __version__

project, release = "nearwise", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "cyclopts.ext.sphinx"]
html_theme, html_title, html_show_copyright = "furo", f"nearwise {release}", False
myst_heading_anchors = 3
default_role = "literal"
napoleon_use_ivar = True  # or an attribute that is also a property is listed twice
napoleon_use_param = napoleon_use_rtype = False
autodoc_typehints = "none"
autodoc_member_order = "bysource"
add_module_names = False
_ROUTING = [f"set_{method}_request" for method in ("fit", "score", "predict", "transform")]
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator,_MetadataRequester,_SetOutputMixin,BaseException",
    "exclude-members": ",".join(_ROUTING),
}


def as_plain_text(app, what, name, member, options, lines):
    """A name that ends in an underscore, as fitted attributes do, would be taken for a link."""
    lines[:] = [re.sub(r"\((\w+)_,", r"(\1\\_,", line) for line in lines]


def with_settings(app, what, name, member, *_):
    """Sphinx would show the estimators' shared constructor, and not each one's settings."""
    if what == "class" and hasattr(member, "get_params"):
        return stringify_signature(inspect.signature(member), show_annotation=False), None
    return None


def setup(app):
    app.connect("autodoc-process-signature", with_settings)
    app.connect("autodoc-process-docstring", as_plain_text, priority=400)
