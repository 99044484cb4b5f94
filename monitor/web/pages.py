"""What every page shares: the site, the frame around it, page numbers and charts."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any
from urllib.parse import urlencode

from flask import Response, abort, current_app, g, get_flashed_messages, request, url_for
from flask_wtf.csrf import generate_csrf

from monitor.findings.figures import Chart
from monitor.reporting.charts import HEIGHT_PX, WIDTH_PX, png
from monitor.reporting.templates import render
from monitor.site import Site

PAGE_ROWS = 50


def current_site() -> Site:
    site: Site = current_app.config["SITE"]
    return site


def page(name: str, **values: Any) -> str:
    site = current_site()
    return render(
        f"web/{name}.html.j2",
        site.templates,
        site_name=site.config.name,
        local=site.local,
        today=site.today(),
        account=g.get("account"),
        nonce=g.nonce,
        csrf_token=generate_csrf,
        messages=get_flashed_messages(),
        request=request,
        url_for=url_for,
        chart_size=(WIDTH_PX, HEIGHT_PX),
        **values,
    )


@dataclass(frozen=True)
class Pager:
    total: int
    number: int

    @classmethod
    def over(cls, total: int) -> "Pager":
        """A page past the end, such as one whose last finding was just closed, is the last page."""
        return cls(total, max(1, min(request.args.get("page", 1, type=int), ceil(total / PAGE_ROWS))))

    @property
    def first(self) -> int:
        return (self.number - 1) * PAGE_ROWS

    @property
    def last(self) -> int:
        return min(self.first + PAGE_ROWS, self.total)

    @property
    def rows(self) -> slice:
        return slice(self.first, self.last)

    def link(self, step: int) -> str:
        return "?" + urlencode({**request.args.to_dict(), "page": self.number + step})


def picture(charts: Sequence[Chart], place: int) -> Response:
    if place >= len(charts):
        abort(404)
    return Response(png(charts[place]), mimetype="image/png")
