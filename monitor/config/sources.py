"""A [[sources]] table."""

import codecs
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from monitor.config.base import AnyCase, Settings, SitePath, config_folder
from monitor.config.kinds import KINDS

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]


class Conventions(Settings):
    """What a table's headers and cells may leave open."""

    columns: dict[str, str] = Field(default_factory=dict)
    units: dict[str, str] = Field(default_factory=dict)
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    encoding: str | None = None
    sheet: str | None = None
    key: str | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name.removesuffix("-sig")
        except LookupError:
            raise ValueError('is not a known encoding. Examples are "utf-8", "cp1250" and "shift_jis".') from None


class Source(Conventions):
    name: str = Field(min_length=1)
    records: Annotated[str, AnyCase]
    preset: Literal["openrem", "dvha"] | None = None
    url: str | None = Field(default=None, repr=False)
    query: str | None = None
    path: SitePath | None = None
    cursor: str | None = None
    overlap_days: int = Field(default=7, ge=0, le=3650)
    timeout_s: int = Field(default=600, ge=1, le=86400)
    password_env: str | None = None
    password_file: SitePath | None = None
    weights: SitePath | None = None
    approved_only: bool = True
    quiet_days: int | None = Field(default=None, ge=1)  # days without a new record after which the feed counts as dead

    _folder: Path = PrivateAttr(default_factory=Path)

    @property
    def folder(self) -> Path:
        """What relative paths in the URL and in rows start from."""
        return self._folder

    @property
    def audience(self) -> str:
        return KINDS[self.records].audience

    @field_validator("records")
    @classmethod
    def _known_kind(cls, name: str) -> str:
        if name not in KINDS:
            *others, last = map(repr, KINDS)
            raise ValueError(f"should be {', '.join(others)} or {last}")
        return name

    @model_validator(mode="before")
    @classmethod
    def _records_of_preset(cls, table: object) -> object:
        if isinstance(table, dict) and table.get("preset") in ("openrem", "dvha"):
            records = "ct" if table["preset"] == "openrem" else "plans"
            if table.get("records", records) != records:
                raise ValueError(f'has a preset that needs records = "{records}".')
            return {**table, "records": records}
        return table

    @model_validator(mode="after")
    def _one_way_in(self, info: ValidationInfo) -> Self:
        if (self.url is None) == (self.path is None):
            raise ValueError("needs either url (a database) or path (a file or folder), but not both.")
        if self.path and (extra := self._given("query", "preset", "cursor", "password_env", "password_file")):
            raise ValueError(f"has {extra}, which only goes with url. Remove it.")
        if self.preset and (extra := self._given("query", "cursor", "key", "columns")):
            raise ValueError(f"has {extra}, which the preset supplies. Remove it.")
        if self.url and not (self.query or self.preset):
            raise ValueError('needs a query, such as query = "SELECT * FROM ct_events", or a preset.')
        if self.password_env and self.password_file:
            raise ValueError("has both password_env and password_file. Keep one.")
        if self.weights and self.records != "ct":
            raise ValueError('has weights, which only go with records = "ct". Remove it.')
        if info.context:
            self._folder = config_folder(info)
        return self

    def _given(self, *keys: str) -> str:
        return next((key for key in keys if getattr(self, key)), "")
