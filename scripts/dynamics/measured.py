"""Fit the Lorenz system with 2% noise, and five measured series from a folder of CSV files."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.integrate import odeint

from gpusr import SymbolicDynamics

PINENE = {
    "pinene": "-(k1 + k2)*pinene",
    "dipentene": "k1*pinene",
    "alloocimene": "k2*pinene - (k3 + k4)*alloocimene + k5*dimer",
    "pyronene": "k3*alloocimene",
    "dimer": "k4*alloocimene - k5*dimer",
}
SIR = {"S": "-b*S*in_bed", "in_bed": "b*S*in_bed - g*in_bed"}


def lorenz(s: np.ndarray, _: float) -> list[float]:
    return [10 * (s[1] - s[0]), 28 * s[0] - s[1] - s[0] * s[2], s[0] * s[1] - 8 / 3 * s[2]]


def show(name: str, X: Any, t: Any, **options: Any) -> Any:
    model = SymbolicDynamics(n_jobs=1, **options).fit(X, t).model_
    print(f"{name}: R² {model.r2:.4f}", model.parameters, sep="\n")
    for form in model.alternatives[:3]:
        print(f"{form.probability:.2f}", str(form).replace("\n", "; "), flush=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    warnings.simplefilter("always")
    seed, tables = given.seed, {p.stem: pd.read_csv(p) for p in given.folder.glob("*.csv")}
    t = np.linspace(0, 10, 512)
    X = odeint(lorenz, [-8, 7, 27], t, rtol=1e-11, atol=1e-11)
    X *= np.random.default_rng(seed).normal(1, 0.02, X.shape)
    show("Lorenz", X, t, max_time=15, random_state=seed)
    show(
        "pendulum", tables["pendulum"][["theta"]], tables["pendulum"].t, order=2, random_state=seed
    )
    for name in ("hare_lynx", "isle_royale"):
        show(name, tables[name].iloc[:, 1:], tables[name].year, random_state=seed)
    X, t = tables["alpha_pinene"].iloc[:, 1:], tables["alpha_pinene"].minutes
    model = show("pinene", X, t, template=PINENE, initial=X.iloc[0].to_dict(), random_state=seed)
    print("Sum of squares:", np.square(model.simulate(None, t) - X.to_numpy()).sum())
    X, t = tables["influenza_school"][["in_bed"]], tables["influenza_school"].day
    show("influenza", X, t, template=SIR, initial={"S": 762}, random_state=seed)


if __name__ == "__main__":
    main()
