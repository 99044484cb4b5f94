import pandas as pd
import pytest
from statsmodels.regression.linear_model import OLS
from statsmodels.tools import add_constant
from typer.testing import CliRunner

from monitor.cli.app import app
from monitor.ct.validation import paper_methods as paper
from monitor.ct.validation.paper_methods import METHODS
from monitor.errors import UserError
from monitor.kinds.ct.commissioning import read_events, validate_ct
from monitor.progress import no_progress
from tests.ct.hospital import PACKS, SETTINGS, audited, clean, flagged
from tests.ct.simulated import Design, simulate


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_the_papers_methods_use_its_cohort_and_rank_tube_current_first():
    events = clean()
    cohort = events[paper.in_cohort(events, (events["region"] == "Head").to_numpy())]
    assert cohort["weight_kg"].notna().all()
    model, dose = paper.fit_paper(cohort), cohort["ctdivol_mgy"]
    assert model.cutoff_mgy == pytest.approx(dose.mean() + 3 * dose.std(ddof=0))
    assert model.screened[abs(model.mean_coefficients).argmax()] == "tube_current_ma"
    assert "age_years" not in model.screened
    x = model.encoding(cohort).toarray()[:, model.planes["ols"].coefficients != 0]
    assert model.planes["ols"].r_squared == pytest.approx(OLS(dose, add_constant(x)).fit().rsquared)


def test_validate_sets_the_default_beside_the_papers_methods(tmp_path):
    simulate(Design(2500, protocols=4, edit_ratios=())).events.to_csv(tmp_path / "events.csv", index=False)
    result = CliRunner().invoke(app, ["validate", "ct", str(tmp_path / "events.csv"), "--out", str(tmp_path)])
    assert "Per week" in result.output
    rates = pd.read_csv(tmp_path / "ct_detection.csv").query("judged != 'all events'")
    doubled = rates.query("fault == 'Tube current' and dose_ratio == 2").set_index("method")["rate"]
    assert doubled["dosewarden"] > 0.9 > doubled.drop("dosewarden").max()
    assert len(doubled) == 4
    assert "The LASSO path" in (tmp_path / "ct_validation.html").read_text("utf-8")


def test_validate_says_when_there_is_too_little(tmp_path):
    with pytest.raises(UserError, match="at least 100 usable CT events, and there are 40"):
        validate_ct(clean()[:40], tmp_path, SETTINGS, PACKS, list(METHODS), no_progress)


def test_real_scans_without_weights_are_rarely_flagged_and_can_be_validated(shared_data, tmp_path):
    events = read_events([shared_data / "ct_tables" / "covid_ctset.csv"])
    assert flagged(audited(events)).mean() <= 0.03
    validate_ct(events, tmp_path, SETTINGS, PACKS, list(METHODS), no_progress)
    assert "could not be fitted" in (tmp_path / "ct_validation.html").read_text("utf-8")
