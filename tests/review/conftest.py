from functools import partial

import pytest

from monitor.store import accounts
from monitor.web.app import create_app
from tests.review.helpers import PASSWORD, Visitor, add_overdoses
from tests.sites import after_a_first_run


@pytest.fixture(scope="session")
def _flagged(tmp_path_factory):
    hospital = after_a_first_run(tmp_path_factory.mktemp("flagged"))
    add_overdoses(hospital)
    hospital.run()
    with hospital.site() as site, site.store.write() as db:
        accounts.add(db, "Ann", "reviewer", PASSWORD)
        accounts.add(db, "vic", "viewer", PASSWORD)
    return hospital


@pytest.fixture
def flagged(_flagged, tmp_path):
    """A site with three open findings, a reviewer and a viewer."""
    return _flagged.copy(tmp_path / "site")


@pytest.fixture
def site(flagged):
    with flagged.site() as site:
        yield site


@pytest.fixture
def command(flagged):
    return partial(flagged.command, catch_exceptions=False)


@pytest.fixture
def application(site):
    return create_app(site)


@pytest.fixture
def ann(application):
    visitor = Visitor(application)
    visitor.log_in()
    return visitor
