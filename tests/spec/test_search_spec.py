"""The objective, and what is resolved from the options."""

import pickle

import numpy as np
import pytest
from helpers import STEPS, columns, fit

from gpusr import InputError
from gpusr.api import resolving
from gpusr.api.options import Options
from gpusr.data.dataset import Dataset
from gpusr.refine.verification import Scored
from gpusr.spec.likelihoods.gaussian import Gaussian

X = columns(STEPS)


def test_the_likelihood_is_that_of_gaussian_noise():
    from scipy.stats import norm

    objective = Gaussian(Dataset.read(X, y := STEPS**2))
    errors = y - (predictions := 6 * STEPS - 7)
    gain = norm.logpdf(errors, 0, np.sqrt(np.mean(errors**2))) - norm.logpdf(y, y.mean(), y.std())
    assert objective.log_likelihood_gain(objective.loss(predictions)) == pytest.approx(gain.mean())


def test_a_front_improves_at_each_step_and_ends_at_an_exact_member():
    members = [Scored((), loss) for loss in (3, 3, 4, 1, 1e-14, 0)]
    front = Gaussian(Dataset.read(X, STEPS)).front(members)
    assert [member.loss for member in front] == [3, 1, 1e-14]


def test_a_spec_shares_nothing_with_the_options_and_can_be_sent_to_a_worker():
    options = Options(operator_costs={"exp": 2}, guesses=["x0"], feature_ranges={"x0": (0, 1)})
    spec = resolving.spec_of(options)
    copy = pickle.loads(pickle.dumps(spec))
    options.operator_costs["exp"], options.guesses[0], options.feature_ranges["x0"] = 3, "1", (0, 2)
    assert {spec} == {copy}


def test_the_ingredients_are_read_once_before_the_search(monkeypatch):
    y = np.sin(STEPS**3) + np.exp(STEPS) / (1 + STEPS**3)
    whole, left_out = fit(X, y).front_, "pursuit constants polish"
    changed_midway = fit(X, y, callback=lambda _: monkeypatch.setenv("GPUSR_WITHOUT", left_out))
    assert changed_midway.front_ == whole
    assert fit(X, y).front_ != whole
    monkeypatch.setenv("GPUSR_WITHOUT", "persuit")
    with pytest.raises(InputError, match="did you mean 'pursuit'"):
        fit(X, y)
