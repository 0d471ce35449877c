"""This module fits the effects of a categorical column: a value for each of its labels.

To a search, they are one more column of numbers. They are random effects, whose variance is fitted,
so a label with few rows is drawn towards the mean, and a column that tells nothing is constant.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.encoding import Effects
from gpusr.data.labelled_tables import with_effects
from gpusr.data.statistics import root_mean_square
from gpusr.expression.formula import Formula
from gpusr.expression.program import Node, constant, variables_in
from gpusr.expression.reference import Floats
from gpusr.refine.latent.absorbing import hides_more_effects
from gpusr.spec.likelihoods.base import Likelihood

# These are the variances to try, as multiples of that of the labels' own estimates.
_VARIANCES = np.geomspace(1e-4, 4, 48)
# Effects must gain this much in log likelihood over a constant.
_VARYING_COST = 2.0
# A parameter belongs to the effects if no more than this share of its derivative is not theirs.
_OWN_SHARE = 1e-3
_HALVINGS = 12


class _Column(NamedTuple):
    """A `_Column` is a column's effects, linearised about their present values."""

    codes: Any
    slopes: Floats
    """The weighted derivative of each row's output by its label's effect."""
    sizes: Any
    """The sum of the squared slopes of each label."""

    def projected(self, values: Floats) -> Floats:
        """Return the change in each effect that best explains these weighted values."""
        sums = np.bincount(self.codes, self.slopes * values, len(self.sizes))
        return np.asarray(sums / np.where(self.sizes > 0, self.sizes, 1))

    def within(self, values: Floats) -> Floats:
        """Return the part of these weighted values that no effects explain."""
        return np.asarray(values - self.slopes * self.projected(values)[self.codes])

    def explains(self, values: Floats) -> bool:
        return bool(np.linalg.norm(self.within(values)) <= _OWN_SHARE * np.linalg.norm(values))

    def adjusted(self, residuals: Floats, J: Floats) -> Floats:
        """Return the residuals after the step in the parameters that the rows of a label ask for.

        A feature that goes with the labels would otherwise take up their effects, and hide them.
        """
        table = np.array([*map(self.within, J.T)]).reshape(J.T.shape).T
        return np.asarray(residuals - J @ np.linalg.lstsq(table, self.within(residuals))[0])


def _prior(estimates: Floats, precisions: Floats) -> tuple[float, float]:
    """Return the likeliest mean and variance of the effects, given each label's own estimate."""
    estimates, variances = estimates[precisions > 0], 1 / precisions[precisions > 0]
    spread = float(np.var(estimates, where=variances <= np.median(variances)))
    priors = np.r_[0, max(spread, float(np.median(variances))) * _VARIANCES]
    weights = 1 / (priors[:, None] + variances)
    means = weights @ estimates / weights.sum(axis=1)
    costs = (weights * np.square(estimates - means[:, None]) - np.log(weights)).sum(axis=1) / 2
    best = int((costs + _VARYING_COST * (priors > 0)).argmin())
    return float(means[best]), float(priors[best])


def _within_variance(
    likelihood: Likelihood,
    now: tuple[float, float],
    column: _Column,
    residuals: Floats,
    spent: float,
) -> float:
    """Return the variance of the weighted residuals within the labels.

    `now` has the present loss and sum of squares. That scatter counts as one more row, which
    decides if each label has only one. Other fitted values have `spent` degrees of freedom.
    """
    loss, squares = now
    rows, rest = len(residuals), column.within(residuals)
    free = max(rows - np.count_nonzero(column.sizes) - spent, 0)
    share = (rows * np.nan_to_num(np.divide(rest @ rest, squares)) + 1) / (free + 1)
    loss = max(loss * math.sqrt(share), likelihood.expected_loss, likelihood.exact_loss)
    return likelihood.excess_of(loss) / likelihood.effective_rows


def _joint_step(
    columns: list[_Column], ridges: list[Floats], pulls: list[Floats], J: Floats, residuals: Floats
) -> list[Floats]:
    """Return the Gauss-Newton step in each column's effects, if the parameters move too."""
    from scipy.sparse import csr_array, diags_array, hstack, vstack
    from scipy.sparse.linalg import lsqr

    rows, ridge = np.arange(len(residuals)), np.concatenate(ridges)
    blocks = [csr_array((c.slopes, (rows, c.codes)), (len(rows), len(c.sizes))) for c in columns]
    lengths = np.hypot(np.sqrt(np.concatenate([c.sizes for c in columns])), ridge)
    lengths[lengths == 0] = 1
    others = np.linalg.qr(J)[0] if J.size else J
    design = hstack([hstack(blocks) @ diags_array(1 / lengths), csr_array(others)])
    priors = diags_array(ridge / lengths, shape=(len(ridge), design.shape[1]))
    right = np.concatenate([residuals, ridge * np.concatenate(pulls)])
    steps = lsqr(vstack([design, priors], "csr"), right, atol=1e-7, btol=1e-7, iter_lim=200)[0]
    return np.split(steps[: len(ridge)] / lengths, np.cumsum([*map(len, ridges)])[:-1])


@np.errstate(all="ignore")
def _stepped(
    likelihood: Likelihood, outputs: Floats, slopes: Floats, J: Floats, is_shrunk: bool
) -> Dataset:
    """Return the rows with better effects, given the outputs' derivatives by them and by others."""
    rows = likelihood.all_rows
    assert rows.encoding and rows.label_codes is not None
    residuals, factors = likelihood.linearised(outputs, 0.5)
    weighted, known = np.nan_to_num(slopes * factors[:, None]), rows.encoding.effects
    columns = [
        _Column(codes, along, np.bincount(codes, along * along, len(effects.values)))
        for codes, along, effects in zip(
            rows.label_codes.T, weighted.T, known.values(), strict=True
        )
    ]
    residuals, values = residuals * factors, [np.array(each.values) for each in known.values()]
    loss = likelihood.loss_of(float(likelihood.row_excess(outputs).sum()))
    J = np.nan_to_num(J * factors[:, None])
    J = J[:, [not any(c.explains(slope) for c in columns) for slope in J.T]]
    J, variances, priors = J / np.linalg.norm(J, axis=0), [], []
    spent = J.shape[1] + sum(each.freedom for each in known.values())
    for c, each in zip(columns, known.values(), strict=True):
        own, present = c.adjusted(residuals, J), (loss, float(residuals @ residuals))
        variances.append(_within_variance(likelihood, present, c, own, spent - each.freedom))
        estimates = each.values + c.projected(own), c.sizes / variances[-1]
        priors.append(_prior(*estimates) if is_shrunk else (0.0, math.inf))
    ridges = [
        np.full(
            len(c.sizes), math.sqrt(variance / prior) if prior else 1e6 * np.sqrt(c.sizes.max())
        )
        for c, variance, (_, prior) in zip(columns, variances, priors, strict=True)
    ]
    pulls = [mean - now for now, (mean, _) in zip(values, priors, strict=True)]
    steps, effects = _joint_step(columns, ridges, pulls, J, residuals), {}
    for name, now, step, c, variance, (mean, prior) in zip(
        known, values, steps, columns, variances, priors, strict=True
    ):
        errors = np.nan_to_num(1 / np.sqrt(c.sizes / variance + np.divide(1, prior)))
        new = now + step if prior else np.full(len(now), mean)
        freedom = float(np.square(errors) @ c.sizes / variance)
        effects[name] = Effects((*new.tolist(),), (*errors.tolist(),), freedom)
    return with_effects(rows, effects)


def with_first_effects(likelihood: Likelihood, starts: Mapping[str, float]) -> Dataset:
    """Return the rows with the effects of a linear model, unless all labels have these starts."""
    rows, mean = likelihood.all_rows, likelihood.mean
    assert rows.encoding
    features, labels = rows.encoding.effect_features, rows.encoding.labels
    values = {name: (starts.get(name, 0.0),) * len(labels[name]) for name in rows.encoding.effects}
    rows = with_effects(
        rows, {name: Effects(each, (0.0,) * len(each)) for name, each in values.items()}
    )
    if starts:
        return rows
    others = np.delete(rows.X, features, axis=1)
    others = others[:, np.ptp(others, axis=0) > 0][:, : len(rows) // 4]
    others = (others - others.mean(axis=0)) / np.ptp(others, axis=0)
    slopes = np.ones((len(rows), len(features)))
    return _stepped(likelihood.settings.on(rows), np.full(len(rows), mean), slopes, others, True)


def with_better_effects(
    likelihood: Likelihood, formula: Formula, is_searched: bool, is_joint: bool
) -> tuple[Dataset, Formula]:
    """Refit the effects for a formula. It gets a term for any that it lacks, if it was searched.

    A step that `is_joint` counts on the formula's constants to follow.
    """
    rows = likelihood.all_rows
    assert rows.encoding
    features, program = rows.encoding.effect_features, formula.marked
    for feature in sorted({*features} - {*variables_in(program)}) if is_searched else ():
        offset = constant(float(np.mean(rows.X[:, feature])))
        program = (*program, Node("variable", feature), offset, Node("sub"), Node("add"))
        formula = Formula.of(program, formula.template.columns, [program])
    outputs, slopes = formula.slopes(rows.X, rows.groups, features)
    J = formula.template.jacobian(rows.X, formula.of_rows(rows.groups))[1]
    stepped = _stepped(likelihood, outputs, slopes, J if is_joint else J[:, :0], is_searched)
    # The step is shortened until the formula follows its tangent more than not.
    for _ in range(_HALVINGS):
        moves = ((stepped.X - rows.X)[:, features] * slopes).sum(axis=1)
        bends = formula.outputs(stepped.X, rows.groups) - outputs - moves
        sizes = [root_mean_square(v[likelihood.kept], likelihood.shares) for v in (bends, moves)]
        if sizes[0] <= sizes[1] / 2 + likelihood.exact_loss:
            return stepped, formula
        assert stepped.encoding
        pairs = zip(stepped.encoding.effects.items(), rows.encoding.effects.values(), strict=True)
        halfway = {
            name: new._replace(values=(*np.mean([new.values, old.values], axis=0).tolist(),))
            for (name, new), old in pairs
        }
        stepped = with_effects(rows, halfway)
    return rows, formula


def effects_cost(likelihood: Likelihood, rows: Dataset, formula: Formula, loss: float) -> float:
    """Return the description length of the effects that a formula in the user's columns uses.

    That is the Occam factor of an analysis of variance on all `rows`, and the likelihood's rows pay
    their share of it.
    """
    assert rows.encoding
    features = zip(rows.encoding.effect_features, rows.encoding.effects.values(), strict=True)
    counts = {f: len(e.values) - 1 for f, e in features if f in variables_in(formula.program)}
    total = max(len(rows), likelihood.effective_rows)
    free = total - sum(counts.values())
    if free < 2 or any(hides_more_effects(formula, feature) for feature in counts):
        return math.inf
    taken = slice(None, None, len(likelihood.data) // 512 + 1)
    sample, shares = (
        likelihood.data[taken],
        likelihood.shares[taken] / likelihood.shares[taken].sum(),
    )
    outputs, cost = formula.outputs(sample.X, sample.groups), free / 2 * math.log(total / free)
    noise = max(loss, likelihood.expected_loss, likelihood.exact_loss)
    for feature, count in counts.items():
        flat = sample.X.copy()
        flat[:, feature] = shares @ flat[:, feature]
        with np.errstate(all="ignore"):
            spread = root_mean_square(outputs - formula.outputs(flat, sample.groups), shares)
        ratio = min(spread if spread >= 0 else math.inf, likelihood.baseline_loss) / noise
        cost += _VARYING_COST + count / 2 * math.log(
            max(ratio**2 * total / max(count, 1), total / free)
        )
    return cost * likelihood.effective_rows / total
