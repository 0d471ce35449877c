"""How well a default fit knows its own form: its bands, probabilities and inverse predictions."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from gpusr import InputError, Model, SymbolicRegressor


class Law(NamedTuple):
    template: str
    truth: dict[str, float]
    ends: tuple[float, float]
    is_named: bool


def _laws(is_named: bool, *rows: tuple[str, tuple[float, ...], float, float]) -> list[Law]:
    return [
        Law(text, dict(zip("abcde", values, strict=False)), (low, high), is_named)
        for text, values, low, high in rows
    ]


LAWS = {
    "tuning": [
        *_laws(
            True,
            ("a*exp(-b*x0)", (7.3, 0.83), 0, 4),
            ("a*exp(-b*x0) + c", (68.2, 0.061, 19.3), 0, 45),
            ("a*x0/(b + x0)", (212.7, 0.064), 0.02, 1.1),
            ("a/(1 + exp(-b*(x0 - c)))", (9.2, 0.34, 11.3), 0, 24),
            ("a*x0**b", (2.7, 1.62), 1, 20),
            ("a*(1 - exp(-b*x0))", (213, 0.55), 0.2, 8),
            ("a*x0 + b", (1.83, 3.4), 1, 10),
            ("a + b*log(x0)", (4.1, 2.6), 0.5, 30),
            ("a*exp(-((x0 - b)/c)**2) + d", (4.4, 8.3, 2.3, 0.9), 1, 15),
            ("a*x0**b/(c**b + x0**b)", (96, 2.4, 3.7), 0.2, 12),
            ("a*x0*exp(-b*x0)", (5.6, 0.43), 0.1, 10),
            ("a*exp(-b/x0)", (830, 1270), 280, 520),
        ),
        *_laws(
            False,
            ("a*atan(b*x0)", (3.7, 0.82), 0.1, 9),
            ("a*x0/(1 + b*sqrt(x0))", (2.9, 1.3), 0.1, 12),
            ("a*exp(-b*x0)/(1 + c*x0)", (8.4, 0.21, 1.4), 0, 8),
            ("a*log(x0)/x0 + b", (11.3, 1.7), 0.8, 14),
            ("a*x0 + b*tanh(c*x0)", (0.63, 4.2, 1.3), 0, 8),
            ("a*sqrt(1 - exp(-b*x0))", (53, 0.37), 0.1, 10),
            ("a*x0**2/(1 + b*x0**3)", (3.4, 0.047), 0.2, 10),
            ("a*log(1 + exp(b*(x0 - c)))", (2.3, 1.2, 4.4), 0, 10),
            ("a/(exp(b*x0) + exp(-b*x0))", (13.1, 0.64), 0, 6),
            ("a*exp(-b*sqrt(x0)) + c*x0", (9.6, 0.93, 0.17), 0.1, 20),
            ("a*x0/log(1 + b*x0)", (1.9, 2.7), 0.3, 15),
            ("a*sin(b*x0)/(1 + c*x0)", (6.1, 1.3, 0.42), 0, 11),
        ),
    ],
    "held-out": [
        *_laws(
            True,
            ("a*exp(b*x0)", (1.7, 0.31), 0, 9),
            ("a*exp(-b*x0)", (412, 0.027), 0, 120),
            ("a/(x0 + b)", (37, 2.6), 0, 20),
            ("a*exp(-exp(-b*(x0 - c)))", (58, 0.42, 6.2), 0, 18),
            ("a + b/(1 + (x0/c)**d)", (0.7, 3.2, 4.3, 2.6), 0.3, 14),
            ("a*(exp(-b*x0) - exp(-c*x0))", (11.4, 0.17, 1.3), 0.1, 16),
            ("a + b*x0 + c*x0**2", (3.3, 2.3, -0.17), 0, 11),
            ("a/(1 + ((x0 - b)/c)**2)", (23, 5.4, 1.3), 0, 11),
            ("a*x0**(-b)", (44, 0.73), 1, 25),
            ("a + b*x0/(c + x0)", (2.2, 13.6, 3.3), 0, 25),
            ("a*sin(b*x0 + c) + d", (2.2, 0.87, 0.6, 5.3), 0, 14),
            ("a*(1 - exp(-(x0/b)**c))", (92, 6.3, 1.8), 0.3, 14),
        ),
        *_laws(
            False,
            ("a*log(b*x0 + sqrt(1 + (b*x0)**2))", (2.6, 0.74), 0.1, 14),
            ("a*x0*(1 - exp(-b/x0))", (1.4, 5.7), 0.3, 22),
            ("a/(1 + b*log(1 + x0))", (17.2, 0.86), 0, 30),
            ("a*x0*tanh(b*x0)", (1.6, 0.33), 0, 10),
            ("a*exp(-b*x0**2) + c*x0", (6.7, 0.23, 0.38), 0, 9),
            ("a*sqrt(x0)/(b + x0)", (19, 2.8), 0.1, 18),
            ("a*(1 - exp(-b*x0))/(1 + c*x0**2)", (8.8, 1.1, 0.037), 0.1, 12),
            ("a*log(1 + b*x0**2)", (3.1, 0.57), 0, 12),
            ("a + b*atan(c*(x0 - d))", (5.2, 2.4, 1.1, 6.3), 0, 13),
            ("a*sqrt(x0*tanh(b*x0))", (3.13, 0.47), 0.1, 12),
            ("a*x0**2*exp(-b*sqrt(x0))", (14, 1.9), 0.1, 20),
            ("a*x0 + b*cos(x0)**2", (0.72, 2.3), 0, 9),
        ),
    ],
}
_ROWS, _NOISES, _POINTS, _BEYOND = (15, 25, 40, 60), (0.01, 0.02, 0.04), 40, 0.25
_SURE, _EXACT = 0.8, 1e-12


def curve(law: Law, x: Any) -> Any:
    return eval(law.template, vars(np) | {"atan": np.arctan, "x0": x} | law.truth)


def table(law: Law, seed: list[int]) -> tuple[Any, Any]:
    """Half of the tables have even steps. A third of those of one sign have relative noise."""
    rng = np.random.default_rng(seed)
    x = np.linspace(*law.ends, rng.choice(_ROWS))
    x[1:-1] = x[1:-1] if rng.random() < 0.5 else np.sort(rng.uniform(*law.ends, len(x) - 2))
    clean = curve(law, x)
    is_relative = rng.random() < 1 / 3 and clean.min() > 0
    sizes = clean if is_relative else np.sqrt(np.mean(clean**2))
    return x[:, None], clean + rng.choice(_NOISES) * sizes * rng.normal(size=len(x))


def _template(text: str, starts: dict[str, float], X: Any, y: Any, **options: Any) -> Model:
    options |= {"template": text, "parameters": starts, "n_jobs": 1, "random_state": 0}
    return SymbolicRegressor(**options).fit(X, y).model_


def fits(law: Law, seed: list[int]) -> tuple[Model, Model]:
    """The default fit, and the true form as a template."""
    warnings.simplefilter("ignore")
    X, y = table(law, seed)
    searched = SymbolicRegressor(n_jobs=1, random_state=seed[-1]).fit(X, y).model_
    return searched, _template(law.template, law.truth, X, y)


def is_true(model: Model, law: Law) -> bool:
    """The form can meet the law exactly, and has no more parameters than the law."""
    x, starts = np.linspace(*law.ends, 200), {n: p.value for n, p in model.parameters.items()}
    if not 0 < len(starts) <= len(law.truth):
        return False
    refit = _template(model.parameters.formula, starts, x[:, None], curve(law, x), loss="squared")
    return 1 - refit.r2 < _EXACT


def bands(law: Law, searched: Model, given: Model) -> dict[str, float]:
    low, high = law.ends
    grids = {
        "within": np.linspace(low, high, _POINTS),
        "beyond": np.linspace(high, high + _BEYOND * (high - low), _POINTS // 2 + 1)[1:],
    }
    found = {}
    for name, x in grids.items():
        truth, rounding = curve(law, x), 1e-12 * np.abs(curve(law, x)).max()
        widths = np.diff(given.interval(x[:, None], of="curve"), axis=0)[0]
        for key, forms in ((name, "all"), (f"{name}, as given", "given")):
            lows, highs = searched.interval(x[:, None], of="curve", forms=forms)
            found[key] = np.mean((lows - rounding <= truth) & (truth <= highs + rounding))
            if forms == "all":
                found[f"width {name}"] = np.median((highs - lows)[widths > 0] / widths[widths > 0])
    return found


def _inverse(law: Law, model: Model, seed: list[int]) -> float:
    """Whether the interval holds the truth, at a point where the law is steep and monotonic."""
    x = np.linspace(*law.ends, 201)
    slopes = np.gradient(curve(law, x))
    steep = np.flatnonzero(np.abs(slopes) > 0.5 * np.abs(slopes).mean())
    place = np.random.default_rng(seed).choice(steep[(steep > 5) & (steep < 195)])
    turns = np.flatnonzero(np.diff(np.sign(slopes)))
    ends = x[turns[turns < place].max(initial=0)], x[turns[turns >= place].min(initial=200)]
    try:
        found = model.invert(float(curve(law, x[place])), within=ends if len(turns) else None)
    except InputError:
        return np.nan
    return found.low <= x[place] <= found.high


def _trial(law: Law, seed: list[int]) -> dict[str, float]:
    searched, given = fits(law, seed)
    ratio = given.derive("a/b")
    return bands(law, searched, given) | {
        "sure": searched.probability > _SURE,
        "true if sure": is_true(searched, law) if searched.probability > _SURE else np.nan,
        "inverse": _inverse(law, searched, seed),
        "inverse, template": _inverse(law, given, seed),
        "a/b, template": ratio.low <= law.truth["a"] / law.truth["b"] <= ratio.high,
    }


def summary(trials: list[dict[str, float]]) -> str:
    def figure(key: str) -> str:
        values = [trial[key] for trial in trials if not np.isnan(trial[key])] or [np.nan]
        return f"{np.median(values):6.2f}" if "width" in key else f"{100 * np.mean(values):6.1f}"

    return " ".join(map(figure, trials[0]))


def report(part: str, count: int, seed: int) -> None:
    results: dict[bool, list[dict[str, float]]] = {True: [], False: []}
    for index, law in enumerate(LAWS[part]):
        trials = Parallel(-1)(delayed(_trial)(law, [seed, index, each]) for each in range(count))
        if not index:
            print(f"In %, but for the widths: {'; '.join(trials[0])}")
        results[law.is_named] += trials
        print(f"{law.template:36}{summary(trials)}", flush=True)
    for title, kinds in (("in the catalogue", [True]), ("not in it", [False]), ("all", [*results])):
        print(f"{title:36}{summary([trial for kind in kinds for trial in results[kind]])}")
