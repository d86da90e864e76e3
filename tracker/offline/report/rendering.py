"""Writes a self-contained HTML page from a template, which can extend `base.html` and import `macros.html`."""

from pathlib import Path

import jinja2

from mlda_engine.io.outputs import write_atomically


def write_page(path: Path, package: str, template_name: str, **context: object) -> None:
    """`template_name` is in the `templates` directory of `package`."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, __package__)])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(environment.get_template(template_name).render(context), encoding="utf-8")
