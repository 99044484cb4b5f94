"""Many tests draw the same chart or fit the same history. These pure functions work each answer out once a session.

A test that imports one of them by name still gets the function itself. One that patches something which they use
must call `forget_answers` first.
"""

import hashlib
import io
import os
import pickle
import sys
import uuid
from contextlib import suppress
from functools import cache, partial, wraps
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest
from jinja2 import Environment, MemcachedBytecodeCache

ON_DISK = (
    "monitor.ct.model.fit:fit_regression",
    "monitor.demo.plan_simulator:simulate_plan",
    "monitor.plans.intake.extract:extract",
    "monitor.plans.model.network.voxel_model:fit_voxel_model",
    "monitor.plans.model.network.voxel_model:sample_voxels",
    "monitor.reporting.charts:png",
    "tests.plans.cohorts:simulate_record",
)
IN_MEMORY = (
    "monitor.config.site:available_timezones",
    "monitor.store.accounts:password_fits",
)
answers = SimpleNamespace(folder=None)


def _digest(value):
    pickler = pickle.Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # by value alone, whichever parts are the same object
    pickler.dump(value)
    return hashlib.sha256(buffer.getbuffer()).hexdigest()


def _on_disk(function):
    """Workers and forks share the answers, and each caller gets a copy of its own."""

    @wraps(function)
    def recall(*arguments, **options):
        file = answers.folder / f"{function.__name__}-{_digest((arguments, options))}"
        if file.exists():
            return pickle.loads(file.read_bytes())
        answer = pickle.dumps(function(*arguments, **options))
        with suppress(OSError):  # some tests fill the disk
            draft = file.with_name(uuid.uuid4().hex)
            draft.write_bytes(answer)
            draft.replace(file)
        return pickle.loads(answer)

    return recall


def _replace(patch, function, remembering):
    """Wherever `monitor` has imported it so far, and at home for the modules that are yet to."""
    for name, module in list(sys.modules.items()):
        is_ours = name.startswith(("monitor.", function.__module__))
        if is_ours and vars(module).get(function.__name__) is function:
            patch.setattr(module, function.__name__, remembering)


@pytest.fixture(scope="session")
def session_folder(tmp_path_factory):
    """The same for every worker."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def _remember(session_folder):
    answers.folder = session_folder / "answers"
    answers.folder.mkdir(exist_ok=True)
    compiled = {}  # Jinja2 checks each against its template's text
    templates = MemcachedBytecodeCache(SimpleNamespace(get=compiled.get, set=compiled.__setitem__))
    with pytest.MonkeyPatch.context() as patch:
        for names, remember in ((ON_DISK, _on_disk), (IN_MEMORY, cache)):
            for function in map(resolve_name, names):
                _replace(patch, function, remember(function))
        patch.setattr("monitor.reporting.templates.Environment", partial(Environment, bytecode_cache=templates))
        yield


@pytest.fixture
def forget_answers(tmp_path, monkeypatch):
    """After a call, the test works every answer out afresh."""
    return lambda: monkeypatch.setattr(answers, "folder", tmp_path)
