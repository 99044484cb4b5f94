"""Reading many records' files on every core, or on a Dask cluster."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

from joblib import Parallel, delayed, parallel_config

from monitor.config.site import ComputeSettings
from monitor.errors import Rejected, UserError, safe_message
from monitor.progress import Progress, no_progress

Result = TypeVar("Result")
WORTH_WORKERS = 16  # starting a worker costs about as much as importing several plans


def _attempt(job: Callable[[Any], Result], item: Any) -> Result | Rejected:
    try:
        with warnings.catch_warnings(action="ignore"):  # pydicom's warnings quote values
            return job(item)
    except Exception as error:
        if isinstance(error, UserError) and not isinstance(error, Rejected):
            raise  # a mistake in a rule pack is not this record's fault
        return Rejected(safe_message(error))


def _use_cluster(stack: ExitStack, address: str) -> None:
    try:
        from distributed import Client
    except ImportError:
        raise UserError('compute.dask_address needs Dask: pip install "dask[distributed]"') from None
    try:
        stack.enter_context(Client(address, timeout=30))
    except OSError:
        raise UserError(f"the Dask scheduler at {address} does not answer. Check compute.dask_address.") from None
    stack.enter_context(parallel_config(backend="dask"))


def attempt_each(
    job: Callable[[Any], Result], items: Sequence[Any], compute: ComputeSettings, progress: Progress = no_progress
) -> Iterator[Result | Rejected]:
    """Yield, in order, each item's result or why it has none."""
    workers = (compute.workers or -1) if len(items) >= WORTH_WORKERS else 1
    with ExitStack() as stack, progress("Importing files", len(items)) as advance:
        if compute.dask_address and workers != 1:
            _use_cluster(stack, compute.dask_address)
        for result in Parallel(workers, return_as="generator")(delayed(_attempt)(job, item) for item in items):
            yield result
            advance(1)
