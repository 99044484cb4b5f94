"""The rule packs under `rules/ct/`."""

import datetime
import re
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from monitor.config.base import Settings
from monitor.findings.wording import plain
from monitor.rulepacks import RulePacks

Part = Literal["head", "torso", "other"]


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]


@lru_cache(maxsize=2**14)
def found(pattern: str, text: str) -> bool:
    """Scanners join words with underscores, which a pattern's word boundary would not see."""
    return any(re.search(pattern, form, re.IGNORECASE) for form in {text, text.replace("_", " ")})


class Notification(Settings):
    name: str
    ctdivol_mgy: PositiveFloat
    part: Part | None = None
    protocol: Pattern = ""
    acquisition_type: Literal["spiral", "sequenced", "stationary", "free", "cone_beam"] | None = None
    phantom_cm: Literal[16, 32] | None = None
    under_years: PositiveFloat | None = None
    stationary: bool = False  # whether it also covers scans without table movement, such as bolus tracking

    def covers(self, protocol: str, part: str, acquisition_type: str, phantom_cm: int) -> bool:
        return (
            self.part in (None, part)
            and self.acquisition_type in (None, acquisition_type)
            and (self.stationary or acquisition_type != "stationary")
            and (not self.phantom_cm or phantom_cm in (0, self.phantom_cm))
            and found(self.protocol, protocol)
        )


class Limits(Settings):
    source: str
    alert_ctdivol_mgy: PositiveFloat
    parts: dict[Part, Pattern]
    notify: tuple[Notification, ...] = ()


class Range(Settings):
    protocol: str
    scanner: str = ""
    min_ctdivol_mgy: PositiveFloat | None = None
    max_ctdivol_mgy: PositiveFloat | None = None
    min_dlp_mgycm: PositiveFloat | None = None
    max_dlp_mgycm: PositiveFloat | None = None
    source: str = "this site's rules"

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        ends = ((self.min_ctdivol_mgy, self.max_ctdivol_mgy), (self.min_dlp_mgycm, self.max_dlp_mgycm))
        if not any(low or high for low, high in ends):
            raise ValueError("sets no limit. Add max_ctdivol_mgy, for example.")
        if any(low and high and low > high for low, high in ends):
            raise ValueError("has a minimum above its maximum. Swap them.")
        return self


class Rename(Settings):
    scanner: str = ""
    protocol: str = ""
    to: str = Field(min_length=1)
    date: datetime.date

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.scanner or self.protocol):
            raise ValueError("does not say what was renamed. Add the old protocol or scanner.")
        return self


class Replacement(Settings):
    scanner: str
    date: datetime.date


class Retirement(Settings):
    scanner: str
    protocol: str = ""
    date: datetime.date


class SiteRules(Settings):
    range: tuple[Range, ...] = ()
    rename: tuple[Rename, ...] = ()
    replacement: tuple[Replacement, ...] = ()
    retirement: tuple[Retirement, ...] = ()

    def is_retired(self, scanner: str, protocol: str, day: datetime.date) -> bool:
        return any(
            plain(rule.scanner) == plain(scanner) and plain(rule.protocol) in ("", plain(protocol)) and rule.date <= day
            for rule in self.retirement
        )


class Examination(Settings):
    name: str
    pattern: Pattern


class Examinations(Settings):
    examinations: tuple[Examination, ...]


class Level(Settings):
    ctdivol_mgy: PositiveFloat | None = None
    dlp_mgycm: PositiveFloat | None = None
    phantom_cm: Literal[16, 32]


class ReferenceLevels(Settings):
    name: str
    source: str
    levels: dict[str, Level]


def limits(packs: RulePacks) -> Limits:
    return packs.read("ct/limits.toml", Limits)


def site_rules(packs: RulePacks) -> SiteRules:
    return packs.read("ct/site.toml", SiteRules)


def examinations(packs: RulePacks) -> tuple[Examination, ...]:
    return packs.read("ct/examinations.toml", Examinations).examinations


def reference_packs(packs: RulePacks) -> list[ReferenceLevels]:
    return [packs.read(name, ReferenceLevels) for name in packs.names("ct/reference_levels")]


def check_packs(packs: RulePacks) -> None:
    """Raise UserError for the first mistake in any CT pack."""
    for read in (limits, site_rules, examinations, reference_packs):
        read(packs)
