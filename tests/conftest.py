import gc
import os
from pathlib import Path

import pytest

pytest_plugins = ["tests.remembered", "tests.servers", "tests.sites"]

# Set before NumPy loads, and inherited by the workers and by every command that a test starts.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
# glibc would hand each large array back to the kernel, and fault the next one in page by page.
os.environ.update(MALLOC_MMAP_THRESHOLD_=str(32 * 2**20), MALLOC_TRIM_THRESHOLD_=str(256 * 2**20))
gc.set_threshold(50_000)  # at the usual 700, collecting takes a twentieth of the time


def pytest_collection_finish():
    gc.freeze()  # what has been imported will never be garbage


@pytest.fixture(scope="session")
def shared_data():
    """Third-party test data, which lives beside the checkout because its licences differ from the project's."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared/data is absent")
    return folder
