"""A check: its flag, tier, test, urgency, sentences, advice and charts, in one place."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable
from importlib import import_module
from typing import Any, Generic, Literal, TypeVar

from monitor.findings.figures import Chart

# What a check needs: the record alone, a known protocol or site, or a model of the history.
Tier = Literal["floor", "protocol", "model"]
URGENT_RATIO = 3.0  # of the expected dose: no patient's size or anatomy explains that much

Evidence = TypeVar("Evidence")  # the records, with what the models and rules expect of them
Result = TypeVar("Result")  # which of them fail, and by how much
Failure = TypeVar("Failure")  # one record that failed, as its finding tells of it


class Check(ABC, Generic[Evidence, Result, Failure]):
    """A module in a kind's `checks` package that has one as `CHECK` is part of every score."""

    flag: str  # stored with the scores, so it never changes
    tier: Tier
    rank: int  # orders a record's flags

    @abstractmethod
    def test(self, evidence: Evidence) -> Result: ...

    @abstractmethod
    def urgent(self, evidence: Evidence, result: Result) -> Any:
        """Which of the failures cannot wait."""

    @abstractmethod
    def sentences(self, failure: Failure) -> Iterable[str]:
        """What the data show, with the quantity that failed and its limit."""

    @abstractmethod
    def advice(self, failure: Failure) -> str:
        """What the reviewer should look at."""

    @abstractmethod
    def charts(self, failure: Failure) -> Iterable[Chart]: ...


def checks_in(package: str) -> list[Any]:
    """The `CHECK` of each module in a package, by rank."""
    names = [module.name for module in pkgutil.iter_modules(import_module(package).__path__)]
    modules = [import_module(f"{package}.{name}") for name in names]
    checks = [module.CHECK for module in modules if hasattr(module, "CHECK")]
    return sorted(checks, key=lambda check: check.rank)
