"""This module tests how independent a formula's residuals are, and whether a pattern is left."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpusr.data.copies import effective_rows
from gpusr.data.dataset import Dataset
from gpusr.expression.formula import Formula
from gpusr.expression.program import variables_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.traversal import subtree
from gpusr.refine.archive import Archive
from gpusr.refine.fitting.generalised_linear import best_linear_formula
from gpusr.spec.likelihoods.base import NUMERICAL_ERROR, Likelihood, SharedErrors
from gpusr.spec.likelihoods.dependence import FILE_ORDER, SETTINGS, dependence_in

# A numerical method leaves at most this share of the targets' spread.
_TINY_ERROR = 4 * NUMERICAL_ERROR
# Box and Pierce's statistic has a long tail, so it must be off by more standard errors.
_PERIODIC_ERRORS = 8
_STANDARD_ERRORS, _MOST_ROWS, _MOST_SORTED_ROWS = 3, 2048, 100_000
_MOST_COLUMNS, _EVEN_WEIGHTS = 512, 0.999
_ROUNDING, _SMALL_QUANTILE = 1e-7, 0.1


def meets_every_row(outputs: Floats, targets: Floats, share: float = _ROUNDING) -> bool:
    """Return whether each error is within this share of its target, or of a small target."""
    sizes = np.abs(targets)
    small = np.quantile(sizes[sizes > 0], _SMALL_QUANTILE) if sizes.any() else 0
    with np.errstate(all="ignore"):
        return bool((np.abs(targets - outputs) <= share * np.maximum(sizes, small)).all())


def _standardised_residuals(
    likelihood: Likelihood, outputs: Floats, rows: Any = slice(None)
) -> Floats:
    """Return the residuals on a scale on which their noise is even."""
    with np.errstate(all="ignore"):
        residuals = (likelihood.data.y[rows] - outputs) / likelihood.baseline_loss
        residuals *= np.sqrt(likelihood.shares[rows])
        return np.nan_to_num(residuals, nan=1e100).clip(-1e100, 1e100)


def _residuals(likelihood: Likelihood, formula: Formula, rows: Any = slice(None)) -> Floats:
    X, groups = likelihood.data.X[rows], likelihood.data.groups
    outputs = formula.outputs(X, None if groups is None else groups[rows])
    return _standardised_residuals(likelihood, outputs, rows)


def _centre(values: Floats) -> Floats:
    return values - float(values.mean())


def _share_under_weights(
    likelihood: Likelihood, contenders: Callable[[], Mapping[Formula, float]]
) -> float:
    """Return Kish's effective number of rows over their count, or 1 if the weights fit the noise.

    Weights from copies do not: a heavy row decides the fit, but is no more exact than the others.
    """
    data = likelihood.data
    weights = data.weights if data.counts is None else data.weights / data.counts
    if weights.min() > _EVEN_WEIGHTS * weights.max():
        return 1.0
    weights, costs = weights / weights.max(), contenders()
    squares = {formula: np.square(_residuals(likelihood, formula)) for formula in costs}

    def length(precisions: Floats) -> float:
        """Return the shortest description by any formula, if the rows have these precisions."""
        variances = {f: (squares[f] * precisions / weights).mean() for f in costs}
        lengths = (costs[f] + len(data) * math.log(variances[f] or math.ulp(0)) / 2 for f in costs)
        return min(lengths) - float(np.log(precisions).sum()) / 2

    with np.errstate(all="ignore"):
        if data.sigma is None and not length(np.ones(len(data))) < length(weights):
            return 1.0
    return effective_rows(weights) / len(weights)


def _contenders(archive: Archive, only: Formula | None) -> dict[Formula, float]:
    """Return `only`, or else the best formulas and the linear model, in the columns, with costs."""
    structure = archive.structure
    costs = {c.formula: archive.cost_of(c) for c in archive.front_and_best_refused()}
    costs = {only: 0.0} if only else costs | best_linear_formula(archive.likelihood, structure)
    return {structure.variables.formula_to_user(formula): cost for formula, cost in costs.items()}


def evidence_per_row(
    archive: Archive, likelihood: Likelihood, only: Formula | None = None
) -> float:
    """Return the observations per row that weights leave, by the front's residuals or `only`'s."""
    if not likelihood.is_least_squares:
        return likelihood.evidence
    if not 0 < archive.relative_loss() < math.inf:
        return 1.0
    return _share_under_weights(likelihood, partial(_contenders, archive, only))


def _likeliest_source(
    likelihood: Likelihood, costs: Callable[[], Mapping[Formula, float]], sources: Iterable[int]
) -> int | None:
    """Return the source of dependence in the likeliest pair of a formula and a model of errors."""
    rows = likelihood.all_rows
    best: tuple[float, int | None] = math.inf, None
    kept = rows[likelihood.kept] if len(likelihood.data) < len(rows) else rows
    models = {source: model for source in sources if (model := dependence_in(kept, source))}
    for formula, cost in costs().items() if models else ():
        with np.errstate(all="ignore"):
            outputs = formula.outputs(rows.X, rows.groups)
            loss = likelihood.loss(outputs[likelihood.kept])
        fit = outputs, formula.counts, not formula.trees
        posteriors = {source: likelihood.posterior(model, *fit) for source, model in models.items()}
        odds: dict[int | None, float] = {None: 0.0}
        odds |= {source: each.log_odds for source, each in posteriors.items() if each}
        source = max(odds, key=odds.__getitem__)
        length = cost + likelihood.negative_log_likelihood(loss)
        length -= min(likelihood.evidence, 1) * odds[source]
        best = min(best, (length, source), key=lambda pair: pair[0])
    return best[1]


def _sources(formula: Formula, rows: Dataset) -> list[int]:
    """Return where errors may be shared. They may follow the formula's columns, if not long."""
    columns = [index for index in variables_in(formula.program) if index < rows.X.shape[1]]
    return [*(columns if len(rows) <= _MOST_SORTED_ROWS else ()), FILE_ORDER, SETTINGS]


def _waves(formula: Formula, rows: Dataset) -> list[Floats]:
    """Return the values of each wave, by which a formula may follow an error that repeats."""
    program, table = formula.program, formula.table(rows.X, rows.groups)
    places = (place for place, (name, _) in enumerate(program) if name in ("sin", "cos"))
    return [evaluate(subtree(program, place), table) for place in places]


def _leaves_a_numerical_error(archive: Archive, best: Formula) -> bool:
    """Return whether a search's residuals are tiny, yet neither rounding nor plain noise."""
    likelihood, rows = archive.likelihood, archive.likelihood.data
    is_open = likelihood.is_least_squares and bool(best.trees)
    if not (is_open and 0 < archive.relative_loss() < _TINY_ERROR):
        return False
    if archive.lengths.is_within_rounding(archive.best().loss):
        return False
    return not are_noise(likelihood, best.outputs(rows.X, rows.groups), _waves(best, rows))


def shared_errors(archive: Archive, is_sampled: bool) -> SharedErrors:
    """Return the errors that the archive's rows have in common.

    A long formula absorbs such errors, and a short one leaves signal that looks like them. So each
    formula of the front is judged under the model of errors that suits it best. A sample of
    the rows shows no dependence fairly, and leaves that to `shared_errors_of`.
    """
    likelihood, relative_loss = archive.likelihood, archive.relative_loss()
    if not (likelihood.fits_the_mean and relative_loss < math.inf):
        return SharedErrors()
    best = archive.structure.variables.formula_to_user(archive.best().formula)
    # Only a few settings can be met exactly by chance.
    sources = [] if is_sampled else _sources(best, likelihood.data) if relative_loss else [SETTINGS]
    source = _likeliest_source(likelihood, partial(_contenders, archive, None), sources)
    return SharedErrors(source, _leaves_a_numerical_error(archive, best))


def shared_errors_of(whole: Likelihood, formula: Formula, in_sample: SharedErrors) -> SharedErrors:
    """Return the errors that all rows have in common, given a formula that fits a sample best."""
    sources = _sources(formula, whole.data) if whole.fits_the_mean else []
    return in_sample._replace(source=_likeliest_source(whole, lambda: {formula: 0.0}, sources))


def _are_periodic(series: Floats) -> bool:
    """Return whether the signs in some column repeat, by Box and Pierce's test on many lags."""
    rows, lags = len(series), max(len(series) // 4, 1)
    spectra = np.abs(np.fft.rfft(np.sign(series - np.median(series[:, 0])), 2 * rows, 0)) ** 2
    sums = np.fft.irfft(spectra, axis=0)[1 : lags + 1]
    statistic = np.square(sums).sum(axis=0).max() / rows
    return bool(statistic > lags + _PERIODIC_ERRORS * math.sqrt(2 * lags))


def are_noise(likelihood: Likelihood, outputs: Floats, further: Sequence[Floats] = ()) -> bool:
    """Return whether residuals are unrelated between nearest rows, and along each column.

    The `further` columns count besides the features.
    """
    taken = slice(None, None, math.ceil(len(outputs) / _MOST_ROWS))
    residuals = _centre(_standardised_residuals(likelihood, outputs[taken], taken))
    X = np.column_stack([likelihood.data.X[taken, :_MOST_COLUMNS], *(c[taken] for c in further)])
    residuals /= np.linalg.norm(residuals) or 1
    rows = len(X)
    order = np.argsort(X, axis=0, kind="stable")
    ranks = np.argsort(order, axis=0).astype(np.float32) / rows
    squares = np.square(ranks).sum(axis=1)
    distances = squares - 2 * ranks @ ranks.T
    np.fill_diagonal(distances, np.inf)
    along = (residuals[order[1:]] * residuals[order[:-1]]).sum(axis=0)
    # Two rows are often each other's nearest, which doubles the variance.
    across = residuals @ residuals[distances.argmin(axis=1)] / math.sqrt(2)
    are_unrelated = max(along.max(initial=0), across) < _STANDARD_ERRORS / math.sqrt(rows)
    return bool(are_unrelated) and not _are_periodic(residuals[order])
