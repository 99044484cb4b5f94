"""First fit, score, settle and refit: the same for every kind of record, in the service and over files."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Generic, TypeVar

from monitor.config.kinds import model_name
from monitor.errors import FitError
from monitor.findings.finding import Assessment
from monitor.kinds.record_kind import RecordKind, Rules
from monitor.kinds.worklist import Audited, Batch, GivenWorklist, TrainingSet, Worklist
from monitor.progress import Progress, no_progress

Work = TypeVar("Work", bound=Worklist)


class Lifecycle(ABC, Generic[Work]):
    """A subclass says where the results go, and what a failure does."""

    def __init__(self, kind: RecordKind, worklist: Work, rules: Rules, progress: Progress = no_progress) -> None:
        self.kind = kind
        self.worklist = worklist
        self.rules = rules
        self.progress = progress
        self.models: dict[str, Any] = {}  # by stream
        self.charts: Any = None
        self._first_fitted: set[str] = set()

    def first_fit(self) -> None:
        """A first model learns from the records that it is about to score, and scores each as if left out."""
        for training in self.worklist.training_sets:
            if training.stream not in self.models:
                self._first_fitted.add(training.stream)
                self._fit(training)

    def score(self) -> None:
        self.first_fit()
        with self.progress(f"Scoring {self.kind.entry.noun}s", None):
            for batch in self.worklist.batches():
                with self.scoring(batch):
                    assessment, charts = self.kind.assess(batch, self.models, self.charts, self.rules)
                    self.settle(batch, assessment, charts)
                    self.charts = charts

    def refit(self) -> None:
        """Only after `score`: no model learns from a record before it has been scored."""
        for training in self.worklist.training_sets:
            if training.stream not in self._first_fitted:
                self._fit(training)

    def _fit(self, training: TrainingSet) -> None:
        name = model_name(self.kind.name, training.stream)
        with self.fitting(name):
            if self.is_fitted(training):
                return
            with self.progress(f"Fitting {name}", None):
                model = self.kind.fit(training.load(), self.models.get(training.stream), self.rules)
            if model is not None:
                self.keep(training, model)

    def is_fitted(self, training: TrainingSet) -> bool:
        return training.stream in self.models

    def keep(self, training: TrainingSet, model: object) -> None:
        self.models[training.stream] = model

    @abstractmethod
    def settle(self, batch: Batch, assessment: Assessment, charts: object) -> None: ...

    @abstractmethod
    def fitting(self, name: str) -> AbstractContextManager[None]: ...

    def scoring(self, batch: Batch) -> AbstractContextManager[None]:
        return nullcontext()


class InMemory(Lifecycle[GivenWorklist]):
    """A fit that fails is a problem in the outcome. Any other failure stops the command."""

    problems: tuple[str, ...] = ()

    def audit(self) -> Audited:
        self.score()
        outcome = self.worklist.outcome()
        return replace(outcome, problems=(*self.problems, *outcome.problems))

    def settle(self, batch: Batch, assessment: Assessment, charts: object) -> None:
        self.worklist.assessments.append(assessment)

    @contextmanager
    def fitting(self, name: str) -> Iterator[None]:
        try:
            yield
        except FitError as error:
            self.problems += (f"{name} fit: {error}",)
