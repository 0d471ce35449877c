"""Add the right-hand side for an integrator to the export of a system's derivatives."""

from gpusr.data.series import Names

_PYTHON = '''

STATES = {states!r}
INPUTS = {inputs!r}


def rhs(t, y, *inputs):
    """For solve_ivp: y holds the STATES, and each of the INPUTS is a number or a function of t."""
    row = [*y, *(u(t) if callable(u) else u for u in inputs){time}]
    return np.concatenate([y[{count}:], np.ravel(predict([row]))])
'''
_C = """
/* y and dydt have the first {integrated} column(s) of a row, and inputs the next {inputs}. */
void rhs(double t, const double y[], const double inputs[], double dydt[]) {{
    double row[{width}];
    int i;
    (void)t, (void)inputs;
    for (i = 0; i < {integrated}; ++i) row[i] = y[i];
{lines}
}}
"""


def right_hand_side(names: Names, to: str) -> str:
    count, integrated, inputs = len(names.states), len(names.integrated), len(names.inputs)
    if to in ("python", "numpy"):
        lists = {"states": [*names.integrated], "inputs": [*names.inputs]}
        return _PYTHON.format(**lists, count=count, time=", t" * names.uses_time)
    if to != "c":
        return ""
    rates = integrated - count
    lines = [f"row[{integrated + i}] = inputs[{i}];" for i in range(inputs)]
    lines += [f"row[{integrated + inputs}] = t;"] * names.uses_time
    lines += [f"dydt[{i}] = y[{count + i}];" for i in range(rates)]
    lines.append(
        f"predict(row, dydt + {rates});" if count > 1 else f"dydt[{rates}] = predict(row);"
    )
    body = "\n".join(f"    {line}" for line in lines)
    return _C.format(integrated=integrated, inputs=inputs, width=len(names.variables), lines=body)
