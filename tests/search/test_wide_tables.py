"""The few columns that matter, among thousands."""

import numpy as np
import pytest
from helpers import fit

from gpusr.expression.parsing import parse
from gpusr.expression.reference import evaluate
from gpusr.search.advisers import screening

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(300, 5000))


def values(formula):
    return evaluate(parse(formula, [f"x{i}" for i in range(5000)]), X)


def test_a_product_of_two_among_thousands():
    y = values("x7*x3100 + 2*x55")
    assert str(fit(X, y, generations=30, population_size=512).model_) == "x7*x3100 + 2.0*x55"


@pytest.mark.parametrize(
    ("formula", "matter"),
    [
        ("20*x1 + x900 + x2**2", {1, 2, 900}),
        ("x5*x800 - x17*x999 + x3*x4", {3, 4, 5, 17, 800, 999}),
        ("x10*x200*x300", {10, 200, 300}),
    ],
)
def test_screening_ranks_first_the_columns_that_matter(formula, matter):
    table = np.c_[X[:, :1000], np.ones(300), X[:, 1000] > 0]
    evidence = screening.Screen(table).evidence(values(formula))
    assert {*np.argsort(-evidence)[: len(matter)]} == matter


def test_pairs_are_still_found_when_not_all_can_be_tried(monkeypatch):
    monkeypatch.setattr(screening, "_PAIR_WORK", 1)
    evidence = screening.Screen(X).evidence(values("x4000*x4999"))
    assert {*np.argsort(-evidence)[:2]} == {4000, 4999}


def test_the_columns_change_only_for_news_or_when_the_search_is_stuck():
    screen, noise = screening.Screen(X[:, :200]), X[:, 4000]

    def next_columns(columns, residuals, used, is_stuck=False):
        return screening.next_columns(columns, screen.evidence(residuals), used, is_stuck)

    first = next_columns([], X[:, 9], [150])
    assert len(first) == 16 and {9, 150} <= {*first}
    assert next_columns(first, noise, []) == first
    assert len(next_columns(first, noise, [], is_stuck=True)) == 32
    other = min({*range(200)} - {*first})
    assert {9, other} <= {*next_columns(first, X[:, other], [9])}


def test_a_wide_search_with_far_columns_may_be_cut_anywhere():
    table = X[:, :60] + 900 * (np.arange(60) < 3)
    y = np.log(X[:, 0] + 4) * np.sqrt(X[:, 1] + 5) + X[:, 30] * X[:, 40] / 9 + X[:, 99] / 500
    cut = fit(table, y, generations=70, warm_start=True).set_params(generations=100).fit(table, y)
    assert list(cut.front_) == list(fit(table, y, generations=170).front_)
