"""Sphinx configuration. In the repository root: python -m sphinx --conf-dir docs . build/site

The source directory is the root, so that links to the README and the model cards resolve both on
the site and in the repository.
"""

from pygments.lexers import TextLexer
from sphinx.application import Sphinx
from sphinx.highlighting import lexers

import phytolens
from phytolens.cli.main import build_app
from phytolens.runner.run_result import RunResult

project = "phytolens"
release = phytolens.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "cyclopts.ext.sphinx"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "src/phytolens/weights/*.md"]
exclude_patterns = [".*", "build", "work", "**/.ipynb_checkpoints"]

html_theme = "furo"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_show_copyright = False
myst_heading_anchors = 4
lexers["csv"] = TextLexer()
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
napoleon_use_ivar = True

nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_show_tb = True
nb_execution_timeout = 300

command_line = build_app()


def list_result_classes(_app: Sphinx, document: str, source: list[str]) -> None:
    """Expand the placeholder in api.md into every command's result class."""
    if document == "docs/api":
        for name in phytolens.__all__:
            getattr(phytolens, name)  # Imports the module that defines its result.
        classes = sorted(RunResult.__subclasses__(), key=lambda cls: cls.__name__)
        directives = [f".. autoclass:: {cls.__module__}.{cls.__name__}()" for cls in classes]
        source[0] = source[0].replace(".. result-classes", "\n".join(directives))


def setup(app: Sphinx) -> None:
    app.connect("source-read", list_result_classes)
