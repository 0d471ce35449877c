"""The caret, ln, log10, sinh, cosh and erf, wherever a user types a formula."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import STEPS, columns, fit, model_of

from gpusr import InputError, Population, load
from gpusr.expression.alphabet import Alphabet
from gpusr.expression.definitions import checked_operators
from gpusr.expression.parsing import parse
from gpusr.expression.template import Template

X = columns(STEPS)
FUNCTIONS = ["log10", "sinh", "cosh", "erf"]


def test_a_caret_in_backticks_is_part_of_the_name():
    assert Population.parse("`m^2`^2*`a``^`", ["m^2", "a`^"])[0] == "`m^2`**2*`a``^`"


def test_a_caret_and_ln_serve_in_definitions_losses_and_guesses():
    operators = ["add", "mul", "ln", "bump(u) = ln(1 + u^2)"]
    options = {"loss": "(target - prediction)^2", "guesses": ["bump(x0) + ln(x0)"]}
    y = np.log(1 + STEPS**2) + np.log(STEPS)
    model = fit(X, y, operators=operators, generations=1, **options).model_
    assert model.definitions == ("bump(u) = log(1.0 + u**2)",)
    assert model.predict(X) == pytest.approx(y)


def test_a_power_of_e_gets_a_warning():
    with pytest.warns(UserWarning, match="Euler's number"):
        fit(X, np.exp(STEPS), template="a*e^x0")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_derivative_matches_a_difference(name):
    template = Template(parse(f"{name}(k*x)", ["x", "k"]), 1)
    above, below = (template.outputs(X, np.array([0.4 + step])) for step in (1e-6, -1e-6))
    assert template.along(X, np.array([0.4]), 0)[1] == pytest.approx((above - below) / 2e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_template_and_a_search_find_the_function(name):
    y = model_of(f"2.5*{name}(0.6*x0 + 0.3)", ["x0"]).predict(X)
    for options in ({"template": f"a*{name}(b*x0 + 0.3)"}, {"operators": ["add", "mul", name]}):
        model = fit(X, y, **options).model_
        assert f"{name}(" in model.formula and model.predict(X) == pytest.approx(y)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_argument_is_a_pure_number(name):
    y = model_of(f"{name}(0.6*x0)", ["x0"]).predict(X)
    options = {"template": f"a*{name}(b*x0)", "units": {"x0": "s"}, "target_unit": "m"}
    found = fit(X, y, **options).model_.parameters
    assert (found["a"].unit, found["b"].unit) == ("m", "1/s")


@pytest.mark.parametrize("name", [*FUNCTIONS, "ln"])
def test_the_users_own_definition_wins(name, tmp_path):
    own, y = f"{name}(u) = tanh(0.5*u)", 2 * np.tanh(0.5 * STEPS)
    assert checked_operators(["mul", name, own]) == ("mul", own)
    options = {"guesses": [f"{name}(x0)"], "operator_costs": {name: 1}, "generations": 1}
    fit(X, y, operators=["mul", own], **options).model_.save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    assert f"{name}(x0)" in model.formula and model.definitions == (own,)
    assert model.predict(X) == pytest.approx(y)


def test_a_name_has_one_meaning_among_the_definitions():
    own, caller = "sinh(u) = exp(u) - exp(-u)", "z(u) = 2*sinh(u)"
    checked = checked_operators([own, caller])
    assert checked == checked_operators(checked) == (own, "z(u) = 2.0*(exp(u) - exp(-u))")
    with pytest.raises(InputError, match="'z' calls the built-in sinh, which is also defined"):
        checked_operators([caller, own])


def test_programs_stored_with_fewer_opcodes_keep_their_meaning():
    own = ["sinh(u) = exp(u) - exp(-u)"]
    alphabet, programs = Alphabet(own), [parse("max(sinh(x), x*abs(x))", ["x"], operators=own)]
    stored = alphabet.stored(alphabet.pack(programs))
    names = [name for name in stored["names"] if name not in FUNCTIONS]
    opcodes = [names.index(node.name) for node in programs[0]]
    restored = alphabet.restored(stored | {"names": names, "opcodes": opcodes}, 9, 1)
    assert alphabet.programs(restored) == programs


def test_scipy_waits_until_erf_is_evaluated():
    code = "import sys, gpusr.expression.reference; sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
