"""The [schedule], [mail] and [web] tables: when the service runs, and how people hear from it."""

import re
import socket
from datetime import UTC, datetime, time, timedelta
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from monitor.config.base import AnyCase, Settings, SitePath

EVERY_INTERFACE = ("0.0.0.0", "::")


def _clock_time(value: Any) -> time:
    if isinstance(value, time):
        return value
    match = re.fullmatch(r"([01]?\d|2[0-3])[:.]([0-5]\d)(:00)?", value.strip()) if isinstance(value, str) else None
    if not match:
        raise ValueError('is not a time of day. Write it on the 24-hour clock, like "06:30".')
    return time(int(match[1]), int(match[2]))


class Schedule(Settings):
    daily: Annotated[time, BeforeValidator(_clock_time)] = time(6, 30)
    every_minutes: float | None = Field(None, gt=0)
    committee_day: int = Field(1, ge=0, le=28)
    heartbeat_url: str = Field("", pattern=r"^(https?://.+)?$")

    def last_due(self, now: datetime, zone: ZoneInfo) -> datetime:
        """The latest daily run that should have started. Each local date has exactly one, across DST too."""
        today = now.astimezone(zone).date()
        starts = (datetime.combine(today - timedelta(back), self.daily, zone).astimezone(UTC) for back in range(3))
        return next(start for start in starts if start <= now)


def _address(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._%+'-]+@[A-Za-z0-9.-]+", text.strip()):
        raise ValueError('is not a mail address. Write it like "physics@hospital.example", without a name.')
    return text.strip()


def _listed(value: Any) -> Any:
    return re.split(r"[,;]", value) if isinstance(value, str) else value


Address = Annotated[str, AfterValidator(_address)]
Addresses = Annotated[tuple[Address, ...], BeforeValidator(_listed)]


class Recipients(Settings):
    ct: Addresses = ()
    plans: Addresses = ()
    committee: Addresses = ()
    operator: Addresses = ()


class MailSettings(Settings):
    host: str = ""
    port: int | None = Field(None, ge=1, le=65535)
    security: Annotated[Literal["starttls", "tls", "none"], AnyCase] = "starttls"
    ca_file: SitePath | None = None
    username: str = ""
    password_env: str = "DOSEWARDEN_MAIL_PASSWORD"
    password_file: SitePath | None = None
    timeout_s: float = Field(30, gt=0)
    sender: Address = "dosewarden@localhost"
    to: Recipients = Recipients()
    top_findings: int = Field(5, ge=1, le=12)

    @model_validator(mode="after")
    def _password_needs_tls(self) -> Self:
        if self.username and self.security == "none":
            raise ValueError('would send its password in the clear. Set security = "starttls", or remove username.')
        return self

    @property
    def server_port(self) -> int:
        return self.port or {"starttls": 587, "tls": 465, "none": 25}[self.security]


class WebSettings(Settings):
    enabled: bool = True
    host: str = "127.0.0.1"
    port: int = Field(8642, ge=0, le=65535)
    public_url: str = ""
    idle_minutes: int = Field(60, ge=1, le=720)
    metrics_token_env: str = "DOSEWARDEN_METRICS_TOKEN"
    metrics_token_file: SitePath | None = None

    @field_validator("host")
    @classmethod
    def _names_an_interface(cls, host: str) -> str:
        host = host.strip().strip("[]")
        if not host or "/" in host or host.count(":") == 1:  # a blank would listen everywhere
            raise ValueError('is not an address to listen on. Write it like "127.0.0.1", and put the port in web.port.')
        return host

    @field_validator("public_url")
    @classmethod
    def _is_a_web_address(cls, url: str) -> str:
        parts = urlsplit(url.strip().rstrip("/"))
        if url and (parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment):
            raise ValueError('is not a web address. Write it like "https://dose.hospital.example".')
        return parts.geturl()

    @property
    def url(self) -> str:
        """Where an email's links point."""
        host = socket.gethostname() if self.host in EVERY_INTERFACE else self.host
        return self.public_url or f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

    @property
    def path(self) -> str:
        """The folder under which a reverse proxy publishes the site, or ""."""
        return urlsplit(self.public_url).path
