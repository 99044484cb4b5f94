"""dosewarden.toml as a whole."""

import difflib
import tomllib
from pathlib import Path
from typing import Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, PrivateAttr, ValidationError, ValidationInfo, field_validator, model_validator
from tzlocal import get_localzone_name

from monitor.config.base import Settings, SitePath, config_folder
from monitor.config.methods import AnatomySettings, CtSettings, PlanSettings
from monitor.config.service import MailSettings, Schedule, WebSettings
from monitor.config.sources import Source
from monitor.errors import UserError, describe_invalid

MAX_CONFIG_BYTES = 1_000_000


class StoreSettings(Settings):
    url: str = Field("", pattern=r"^((sqlite|postgres(ql)?)(\+\w+)?://.*)?$")
    password_env: str = "DOSEWARDEN_STORE_PASSWORD"
    password_file: SitePath | None = None


class ComputeSettings(Settings):
    workers: int | None = Field(None, ge=1)
    dask_address: str = ""


class Config(Settings):
    name: str = Field("", max_length=80)
    timezone: str = Field(default_factory=lambda: get_localzone_name() or "UTC")
    schedule: Schedule = Schedule()
    mail: MailSettings = MailSettings()
    store: StoreSettings = StoreSettings()
    compute: ComputeSettings = ComputeSettings()
    web: WebSettings = WebSettings()
    ct: CtSettings = CtSettings()
    plans: PlanSettings = PlanSettings()
    anatomy: AnatomySettings = AnatomySettings()
    sources: tuple[Source, ...] = Field(min_length=1)
    _folder: Path = PrivateAttr()

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        zones = {zone.lower(): zone for zone in available_timezones()}
        typed = name.strip().lower().replace(" ", "_")
        if typed not in zones:
            near = difflib.get_close_matches(typed, zones, n=1) or ["europe/london"]
            raise ValueError(f'is not a time zone. Write it like "{zones[near[0]]}".')
        return zones[typed]

    @model_validator(mode="after")
    def _consistent(self, info: ValidationInfo) -> Self:
        self._folder = config_folder(info)
        names = [source.name for source in self.sources]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f'two sources have the name "{name}". Rename one.')
        for audience in self.audiences:
            if self.mail.host and not getattr(self.mail.to, audience):
                raise ValueError(f"mail.to.{audience} is empty, so that report would reach nobody. Add an address.")
        return self

    @property
    def folder(self) -> Path:
        return self._folder

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(source.records for source in self.sources))

    @property
    def audiences(self) -> list[str]:
        return sorted({source.audience for source in self.sources})


def load_config(path: Path) -> Config:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Write one with `dosewarden init`, or name it with --config.")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise UserError(f"{path.name} is over 1 MB, so it is no configuration file. Check --config.")
    try:
        keys = tomllib.loads(path.read_text("utf-8-sig"))
        return Config.model_validate(keys, context={"folder": path.resolve().parent})
    except UnicodeDecodeError:
        raise UserError(f"{path.name} is not UTF-8 text. Save it again as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{path.name} nests its values too deeply to be a configuration file.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f"{path.name} is not valid TOML: {error}. Put text in straight quotes, and Windows paths in single ones."
        ) from None
    except ValidationError as error:
        raise UserError(describe_invalid(path.name, error, Config)) from None
