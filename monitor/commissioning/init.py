"""Writing a first dosewarden.toml."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

from tzlocal import get_localzone_name

from monitor.config.kinds import KINDS
from monitor.config.sources import Source
from monitor.errors import UserError
from monitor.kinds import kind_named
from monitor.sources.database import parse_url
from monitor.sources.survey import Proposal, propose_for_database, propose_for_path

PASSWORD_VARIABLE = "DOSEWARDEN_SOURCE_PASSWORD"
FIRST_KIND = next(iter(KINDS))  # what a site most often starts with

_SITE = """\
# dosewarden's settings. Relative paths start at this file. After each change, run: dosewarden check

timezone = {timezone}

[schedule]
daily = "06:30"

# Without a host, messages are written to outbox/ as .eml files.
[mail]
# host = "smtp.hospital.example"
# port = 587
# security = "starttls"    # or "tls"; or "none" for a local relay
# username = "dosewarden"  # its password comes from DOSEWARDEN_MAIL_PASSWORD, or from password_file
# sender = "dosewarden@hospital.example"
# to = {{ ct = ["ct-physics@hospital.example"], plans = ["rt-physics@hospital.example"] }}

{sources}
# A further source might be a database:
#
# [[sources]]
# name = "ris"
# records = "ct"                 # or "plans", or "anatomy"
# url = "postgresql://reader@ris/dose"
# password_env = "RIS_PASSWORD"  # or password_file = "ris.password"
# query = "SELECT * FROM ct_events"
# key = "event_id"               # unique to each record
# cursor = "updated_at"          # any column that grows; without one, each run reads every row
"""
_TABLE_HINTS = {
    "date_order": '"dmy"              # or "mdy", where 01/02/2025 could be either',
    "decimal": '","                   # where 1,234 could be either',
    "units": '{ weight_kg = "lb" }    # where a header does not give the unit',
    "weights": '"weights.csv"         # a table of accession numbers and weights',
}


@dataclass(frozen=True)
class Draft:
    sources: str  # the [[sources]] tables, as TOML
    to_do: list[str]
    folders: tuple[str, ...] = ()  # to be made beside the file


def draft_sources(folder: Path, origin: str | None) -> Draft:
    """Sources for a database URL, a file or a folder; or else an empty folder to put exports in."""
    if origin is None:
        exports = Proposal({"name": "exports", "records": FIRST_KIND, "path": "exports"})
        to_do = ["Put CT exports or dose reports in exports/, or name another source."]
        return Draft(_toml(exports), to_do, ("exports",))
    path = Path(origin).expanduser()
    if "://" not in origin and not path.exists():
        raise UserError("--from is no file or folder, and no database URL such as postgresql://reader@host/database.")
    if "://" in origin or _is_sqlite(path):
        proposals, place, to_do = _from_database(folder, origin if "://" in origin else f"sqlite:///{path}")
    else:
        proposals = list(propose_for_path(path))
        place = {"path": _as_seen_from(folder, path)}
        to_do = []
    if not proposals:
        raise UserError("--from holds no table, CT dose report or DICOM-RT file that this login can see.")
    placed = [replace(p, keys={"name": "", "records": "", **place} | p.keys) for p in proposals]
    # A folder's later files may have other headers, which a fixed mapping would refuse.
    text = "\n".join(_toml(proposal, fixed=not path.is_dir()) for proposal in placed)
    return Draft(text, to_do + [question for proposal in proposals for question in proposal.open_questions])


def write_config(path: Path, draft: Draft) -> None:
    try:
        for folder in (path.parent, *(path.parent / name for name in draft.folders)):
            folder.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as stream:
            stream.write(_SITE.format(timezone=_quoted(get_localzone_name() or "UTC"), sources=draft.sources))
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}.") from None


def _is_sqlite(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(15) == b"SQLite format 3"


def _from_database(folder: Path, origin: str) -> tuple[list[Proposal], dict[str, str], list[str]]:
    """The password is used for this look, and is never written down."""
    url = parse_url(origin)
    if "odbc_connect" in url.query:
        raise UserError("--from should be written as mssql://user@host/database?driver=..., without odbc_connect.")
    secrets = [name for name in url.query if name.lower() in ("password", "passwd", "pwd")]
    given = url.password is not None or bool(secrets)
    variable = PASSWORD_VARIABLE if not given and PASSWORD_VARIABLE in os.environ else None
    proposals = propose_for_database(Source(name="-", records=FIRST_KIND, url=origin, query="-", password_env=variable))
    if url.get_backend_name() == "sqlite":
        return proposals, {"url": f"sqlite:///{_as_seen_from(folder, Path(url.database or ''))}"}, []
    bare = url._replace(password=None).difference_update_query(secrets).render_as_string()
    if not given and not variable:
        return proposals, {"url": bare}, []
    to_do = [f"Put the password in the environment variable {PASSWORD_VARIABLE}, or in a file named by password_file."]
    return proposals, {"url": bare, "password_env": PASSWORD_VARIABLE}, to_do if given else []


def _as_seen_from(folder: Path, path: Path) -> str:
    path, folder = path.expanduser().resolve(), folder.resolve()
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _toml(proposal: Proposal, fixed: bool = True) -> str:
    lines = ["[[sources]]", *(f"{key} = {_quoted(value)}" for key, value in proposal.keys.items())]
    if mapped := proposal.mapped:
        hints = _TABLE_HINTS if "weight_kg" in kind_named(proposal.keys["records"]).schema.fields else {}
        lines += [f"# {key} = {hint}" for key, hint in hints.items() if key not in proposal.keys]
        lines += ["", "[sources.columns]" + ("" if fixed else "  # as recognised in the newest table")]
        lines += [f"{'' if fixed else '# '}{name} = {_quoted(c.header)}" for name, c in mapped.columns.items()]
        lines += [f'# {name} = "COLUMN"  # needed, and not recognised' for name in mapped.lacking]
        lines += [f"# not read: {_quoted(header)}" for header in mapped.unused[:60]]
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())
