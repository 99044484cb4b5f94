"""The [ct], [plans] and [anatomy] tables: how each kind of record is judged."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from monitor.config.base import Settings

Method = Literal["network", "dvh", "svdl", "spectral", "svr"]


class CtSettings(Settings):
    window_months: int = Field(24, ge=1)
    window_events: int = Field(250_000, ge=1000)
    min_dose_ratio: float = Field(1.25, ge=1)
    predictors: tuple[str, ...] = ()


class PlanSettings(Settings):
    window_plans: int = Field(default=200, ge=20)
    min_plans: int = Field(default=20, ge=10)
    model: Literal["auto"] | Method = "auto"
    min_excess_gy: float = Field(default=3.0, ge=0)
    leverage_limits: dict[str, dict[str, Annotated[float, Field(gt=0, lt=1)]]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _window_holds_enough(self) -> Self:
        if self.min_plans > self.window_plans:
            raise ValueError("has min_plans above window_plans, so no model could be fitted. Raise window_plans.")
        return self


class AnatomySettings(Settings):
    change_mm: float = Field(default=3.0, gt=0, le=50)  # the smallest step, trend or unusual day that matters
    shift_mm: float = Field(default=5.0, gt=0, le=50)  # the smallest mean shift from planning that matters
    limit_mm: float = Field(default=10.0, gt=0, le=50)  # the fixed limit, which needs no model
    margin_mm: float = Field(default=5.0, gt=0, le=50)  # around the target
    first_fractions: int = Field(default=5, ge=4, le=20)  # how many are learnt before the model scores one

    @property
    def gross_mm(self) -> float:
        """One fraction past this is a finding, at any time."""
        return 2 * self.limit_mm

    def fixed_limit_mm(self, earlier_fractions: int) -> float:
        return self.limit_mm if earlier_fractions < self.first_fractions else self.gross_mm
