"""The Jinja2 templates in `reports/`, each replaced by a site's file of the same name."""

import base64
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, TemplateError

from monitor.errors import UserError
from monitor.findings.figures import Chart, Document
from monitor.findings.finding import case_label, finding_label
from monitor.findings.wording import counted, day, figure
from monitor.rulepacks import shipped


def _data_uri(chart: Chart) -> str:
    from monitor.reporting.charts import png  # matplotlib takes half a second to import

    return f"data:image/png;base64,{base64.b64encode(png(chart)).decode()}"


@cache
def environment(site_folder: Path | None = None) -> Environment:
    templates = Environment(
        loader=FileSystemLoader([*([site_folder] if site_folder else []), shipped("reports")]),
        autoescape=lambda name: not (name or "").endswith(".txt.j2"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        figure=figure, day=day, counted=counted, data_uri=_data_uri, case=case_label, finding=finding_label
    )
    templates.globals["version"] = version("dosewarden")
    return templates


def render(name: str, site_folder: Path | None = None, **values: Any) -> str:
    try:
        return environment(site_folder).get_template(name).render(values)
    except TemplateError as error:
        raise UserError(f"reports/{name}, or a template that it uses, has a mistake: {error.message}") from None


def write_document(document: Document, path: Path) -> None:
    """As one self-contained page."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(render("document.html.j2", document=document), "utf-8")
