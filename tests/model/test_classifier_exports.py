"""Every export of a classifier is run, and compared with `predict_proba`."""

import ctypes
import os
import subprocess

import formulas
import numpy as np
import pytest
import sympy
from scipy.special import softmax
from sklearn.datasets import load_iris

from gpusr import SymbolicClassifier

pytestmark = pytest.mark.slow

IRIS, SPECIES = load_iris(return_X_y=True)


@pytest.fixture(scope="module", params=[2, 3])
def fitted(request):
    labels = np.array(["setosa", "=versicolor", 'vir"ginica */'])[SPECIES.clip(3 - request.param)]
    return SymbolicClassifier(generations=30, random_state=0, backend="cpu").fit(IRIS, labels)


@pytest.mark.parametrize("to", ["numpy", "jax", "torch", "c", "excel-cells", "sympy"])
def test_every_export_gives_the_chances(fitted, to, tmp_path):
    X = IRIS[::15]
    for model in (fitted.front_[0], fitted.front_[1], fitted.model_):
        expected, text, names = model.predict_proba(X), model.export(to), {}
        if to in ("numpy", "jax", "torch"):
            module = pytest.importorskip(to)
            exec(text, names)
            assert names["CLASSES"] == [*model.classes]
        if to in ("numpy", "jax"):
            found = names["predict_proba"](X)
            labels = model.predict(X) if to == "numpy" else expected.argmax(axis=1)
            assert (names["predict"](X) == labels).all()
        elif to == "torch":
            found = names["Formula"]().predict_proba(module.tensor(X)).detach().numpy()
        elif to == "c":
            path, found = tmp_path / f"{model.size}.so", np.empty_like(expected)
            flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", path, "-lm"]
            command = [os.environ.get("CC", "cc"), "-x", "c", "-", *flags]
            subprocess.run(command, input=text.encode("ascii"), check=True)
            for row, chances in zip(X, found, strict=True):
                ctypes.CDLL(path).predict_proba(row.copy().ctypes, chances.ctypes)
                assert ctypes.CDLL(path).predict(row.copy().ctypes) == chances.argmax()
        elif to == "sympy":
            scores = np.ravel([sympy.sympify(text)]).tolist()
            function = sympy.lambdify(sympy.symbols("x:4"), [0] * (len(scores) == 1) + scores)
            found = softmax([function(*row) for row in X], axis=1)
        else:
            cells = [formulas.Parser().ast(line)[1].compile() for line in text.split("\n")]
            found = [
                [np.ravel(f(*(row[ord(cell[0]) - 65] for cell in f.inputs)))[0] for f in cells]
                for row in X
            ]
            expected = expected[:, -len(cells) :]
        np.testing.assert_allclose(np.array(found, float), expected, rtol=1e-9, atol=1e-15)
