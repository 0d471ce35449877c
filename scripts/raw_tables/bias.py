"""The bias and the coverage of constants, with limits in the target or errors in the features."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import t

from gpusr import SymbolicRegressor


class Law(NamedTuple):
    template: str
    truth: dict[str, float]
    ends: tuple[float, float]
    rows: int
    noise: float
    is_relative: bool = False
    has_sigma: bool = False
    side: int = -1
    """The side on which a third of the targets are only limits."""

    def curve(self, columns: Any) -> Any:
        return eval(self.template, vars(np) | self.truth | dict(columns))

    def __str__(self) -> str:
        noise = "given" if self.has_sigma else "relative" if self.is_relative else "even"
        return f"{self.template:20}{self.rows:5} rows  {noise:9}"


_LINE, _DECAY = {"a": 2.13, "b": 1.37}, {"a": 7.3, "k": 0.43}
_LAWS = {
    "limits": (
        Law("a*x + b", _LINE, (0, 10), 60, 2.0),
        Law("a*x + b", _LINE, (0, 10), 60, 2.0, has_sigma=True),
        Law("a*exp(-k*x)", _DECAY, (0, 10), 60, 0.2),
        Law("a*exp(-k*x)", _DECAY, (0, 10), 30, 0.15, is_relative=True),
        Law("a*exp(-k*x)", _DECAY, (0, 10), 300, 0.15, is_relative=True),
        Law("a*x/(k + x)", {"a": 213.0, "k": 1.7}, (0.2, 10), 45, 8.0, side=1),
    ),
    "features": (
        Law("a*x + b", _LINE, (0, 10), 100, 1.0, has_sigma=True),
        Law("a*x + b", _LINE, (0, 10), 100, 1.0),
        Law("a*x + b", _LINE, (0, 10), 1000, 4.0),
        Law("a*exp(-k*x)", {"a": 7.3, "k": 0.27}, (0, 10), 100, 0.2, has_sigma=True),
        Law("a*exp(-k*x)", {"a": 7.3, "k": 0.27}, (0, 10), 100, 0.1, is_relative=True),
        Law("a*x**2 + b", {"a": 0.83, "b": 3.4}, (-5, 5), 200, 1.5, has_sigma=True),
        Law("a*x/(k + x)", {"a": 213.0, "k": 4.7}, (3, 13), 100, 4.0),
        Law("a*x*z + b", _LINE, (2, 12), 200, 5.0),
    ),
}


def _table(law: Law, part: str, seed: list[int]) -> tuple[pd.DataFrame, Any, dict[str, Any]]:
    """Return features and targets, and the arguments of `fit` that say what was done to them."""
    rng = np.random.default_rng(seed)
    names = ["x", "z"] if "z" in law.template else ["x"]
    X = pd.DataFrame(rng.uniform(*law.ends, (law.rows, len(names))), columns=names)
    clean = law.curve(X).to_numpy()
    y = clean + rng.normal(0, law.noise, law.rows) * clean**law.is_relative
    known: dict[str, Any] = {}
    if part == "limits":
        limit = np.quantile(clean, 0.5 + law.side / 6)
        known["censored"] = law.side * (law.side * (y - limit) > 0)
        y = np.where(known["censored"], limit, y)
    else:
        sigma = np.ptp(law.ends) / np.sqrt(12) / 3
        X, known["feature_sigma"] = X + rng.normal(0, sigma, X.shape), dict.fromkeys(names, sigma)
    return X, y, known


def _fit(law: Law, part: str, is_searched: bool, seed: list[int]) -> list[Any]:
    """Return a model that knows what was done to the rows, and one that does not."""
    X, y, known = _table(law, part, seed)
    options = {} if is_searched else {"template": law.template}
    estimator = SymbolicRegressor(n_jobs=1, random_state=0, **options)
    given = {"sigma": law.noise} if law.has_sigma else {}
    return [estimator.fit(X, y, **given, **more).model_ for more in (known, {})]


def _errors(law: Law, part: str, is_searched: bool, seed: list[int]) -> list[list[float]]:
    """Return each quantity's miss, its standard error, whether it is covered, and a plain miss."""
    model, plain = _fit(law, part, is_searched, seed)
    if is_searched:
        # A searched form has constants of its own, so its curve is judged at two points.
        X = pd.DataFrame(dict.fromkeys(model.variables, np.interp([0.1, 0.9], [0, 1], law.ends)))
        truth, (low, high) = law.curve(X).to_numpy(), model.interval(X, of="curve")
        misses = [each.predict(X) - truth for each in (model, plain)]
        are_held = (low <= truth) & (truth <= high)
        return np.column_stack([misses[0], (high - low) / 3.92, are_held, misses[1]]).tolist()
    reach, found = t.ppf(0.975, law.rows - len(law.truth)), []
    for name, value in law.truth.items():
        miss, error = model.parameters[name].value - value, model.parameters[name].error
        found.append(
            [miss, error, abs(miss) <= reach * error, plain.parameters[name].value - value]
        )
    return found


def report(part: str, count: int, seed: int, is_searched: bool) -> None:
    print("For each quantity: the bias in standard errors (that of a plain fit), and the coverage")
    for index, law in enumerate(_LAWS[part]):
        trials = (delayed(_errors)(law, part, is_searched, [seed, index, i]) for i in range(count))
        misses, errors, are_held, plain = np.array(Parallel(-1)(trials)).transpose(2, 1, 0)
        units = np.median(errors, axis=1)
        figures = zip(misses.mean(1) / units, plain.mean(1) / units, are_held.mean(1), strict=True)
        print(law, *("{:+.2f} ({:+.1f}) {:.1%}  ".format(*each) for each in figures), flush=True)


def _orthogonal(law: Law, seed: list[int]) -> Any:
    """Return the misses and the standard errors of gpusr's constants and of ODRPACK's."""
    from odrpack import odr_fit

    def curve(x: Any, values: Any) -> Any:
        return law.curve(dict(zip(law.truth, values, strict=True)) | {"x": x})

    X, y, known = _table(law, "features", seed)
    truth, weight = np.array([*law.truth.values()]), known["feature_sigma"]["x"] ** -2
    theirs = odr_fit(curve, X.x.to_numpy(), y, truth, weight_x=weight, weight_y=law.noise**-2)
    estimator = SymbolicRegressor(template=law.template, n_jobs=1, random_state=0)
    ours = estimator.fit(X, y, sigma=law.noise, **known).model_.parameters
    values, errors = np.transpose([(ours[name].value, ours[name].error) for name in law.truth])
    return [values - truth, errors, theirs.beta - truth, theirs.sd_beta]


def report_orthogonal(count: int, seed: int) -> None:
    print("For each constant: ODRPACK's bias in its standard errors, its coverage, and the")
    print("median and the greatest distance from gpusr's value, in gpusr's standard errors")
    for index, law in enumerate(_LAWS["features"]):
        if law.has_sigma:
            trials = (delayed(_orthogonal)(law, [seed, index, i]) for i in range(count))
            ours, units, misses, errors = np.array(Parallel(-1)(trials)).transpose(1, 2, 0)
            are_held = np.abs(misses) <= t.ppf(0.975, law.rows - len(law.truth)) * errors
            biases, distances = misses.mean(1) / np.median(errors, 1), abs(ours - misses) / units
            figures = np.transpose([biases, are_held.mean(1), *np.quantile(distances, [0.5, 1], 1)])
            print(law, *("{:+.2f} {:.1%} {:.3f} {:.2f}  ".format(*each) for each in figures))
