"""Find polynomials and their ratios without a search, since y Q(x) = P(x) is linear in both.

Monomials, and y times them, are orthogonalised from the lowest degree up. The first column that
the earlier ones explain gives the relation, in its lowest terms. Noise hides it.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import combinations_with_replacement, count, islice

import numpy as np

from gpusr.data.sampling import uniform
from gpusr.expression.algebra import Sum, apply, attempt, number, power, product, times, total
from gpusr.expression.formula import Formula
from gpusr.expression.printing import WRITTEN_WITH_SIGNS
from gpusr.expression.reference import Floats
from gpusr.refine.rules.neighbours import compact, snap_all
from gpusr.search.advisers.base import Adviser, Basis, Occasion, largest_group, partial_residuals
from gpusr.search.advisers.sparse_shift import Polynomial, sparsest_shift
from gpusr.search.transforms import has_one_sign

# Rounding may have moved the coefficients of a solved formula by this share.
_SOLVED_TOLERANCE = 1e-8
_ROWS, _ROWS_PER_COLUMN = 450, 1.5
_MAX_TERMS, _MAX_EXPANDED_TERMS = 20, 60
# Ratios approach any smooth function as their degree rises, but only a true one gets there at once.
_SUDDEN_FALL = 1e-4
_ROUNDING = 1e-11
# A coefficient within this multiple of the residual stands for zero.
_NEGLIGIBLE = 1e4

# A column says whether the target multiplies it, and which variables are its factors.
_Column = tuple[bool, tuple[int, ...]]


def _columns(variables: int) -> Iterator[_Column]:
    yield False, ()
    for degree in count():
        for below in (False, True):
            for factors in combinations_with_replacement(range(variables), degree + (not below)):
                yield below, factors


def _relation(design: Floats) -> Floats | None:
    """Return coefficients with which the first columns, of unit length, sum to zero, or None."""
    triangle = np.asarray(np.linalg.qr(design, mode="r"))
    left = np.abs(np.diag(triangle))
    least = np.minimum.accumulate(left)[:-1]
    falls = np.flatnonzero((left[1:] < _SUDDEN_FALL * least) & (least > _ROUNDING))
    if not len(falls):
        return None
    last = falls[0] + 1
    coefficients = np.append(np.linalg.solve(triangle[:last, :last], -triangle[:last, last]), 1)
    negligible = _NEGLIGIBLE * max(left[last], np.finfo(float).eps) / math.sqrt(least[last - 1])
    return np.where(np.abs(coefficients) > min(negligible, _SUDDEN_FALL), coefficients, 0)


def ratios_of_polynomials(X: Floats, target: Floats, variables: Sequence[Sum]) -> list[Sum]:
    """Return ways to write the target as a ratio of polynomials in the `variables` of X."""
    columns = list(islice(_columns(X.shape[1]), int(len(X) / _ROWS_PER_COLUMN)))
    if len(columns) <= X.shape[1] + 1:
        return []
    with np.errstate(all="ignore"):
        design = np.column_stack([X[:, list(f)].prod(axis=1) * target**b for b, f in columns])
        lengths = np.linalg.norm(design, axis=0)
        design /= lengths
    # High powers of a few columns overflow.
    finite = np.logical_and.accumulate(np.isfinite(lengths) & (lengths > 0))
    solution = _relation(design[:, finite])
    if solution is None or np.count_nonzero(solution) > _MAX_EXPANDED_TERMS:
        return []
    count, values = X.shape[1], (solution / lengths[: len(solution)]).tolist()
    # The target is the last variable.
    relation: Polynomial = {
        (*map(factors.count, range(count)), int(below)): value
        for (below, factors), value in zip(columns, values, strict=False)
        if value
    }
    sparser, origins = sparsest_shift(relation, count)
    moved = [total((form, number(-c))) for form, c in zip(variables, origins, strict=True)]
    ratios = [_ratio(relation, variables)]
    if any(origins):
        ratios.append(_ratio(sparser, moved))
    return [*filter(None, ratios)]


def _ratio(relation: Polynomial, variables: Sequence[Sum]) -> Sum | None:
    if len(relation) > _MAX_TERMS:
        return None
    sides: tuple[list[Sum], list[Sum]] = ([], [])
    for (*powers, below), value in relation.items():
        factors = (form for form, n in zip(variables, powers, strict=True) for _ in range(n))
        sides[below].append(product(number(-value if below else value), *factors))
    return product(total(sides[0]), power(total(sides[1]), -1)) if all(sides) else None


def _formulas_for(
    X: Floats, y: Floats, variables: Sequence[Sum], operators: Collection[str]
) -> Iterator[list[Sum]]:
    """Yield the forms for y that a test of the target, its square and its logarithm each give."""
    largest, sizes = float(y[np.abs(y).argmax()]), np.abs(X).max(axis=0)
    # A power of two scales a column without rounding.
    scales = np.ldexp(1.0, np.frexp(sizes)[1].clip(-1000, 1000))
    pairs = zip(variables, scales.tolist(), strict=True)
    scaled = [times(form, 1 / scale) for form, scale in pairs]
    tests: list[tuple[Callable[[Floats], Floats], Callable[[Sum], Sum]]]
    tests = [(np.positive, lambda form: form)]
    if has_one_sign(y) and {"sqrt", "pow"} & {*operators}:
        tests.append((np.square, partial(apply, "sqrt")))
    if "exp" in operators and (y.min() > 0 or y.max() < 0):
        tests.append((np.log, partial(apply, "exp")))
    for transform, inverse in tests:
        ratios = ratios_of_polynomials(X / scales, transform(y / largest), scaled)
        yield [snap_all(times(inverse(ratio), largest), _SOLVED_TOLERANCE) for ratio in ratios]


def _may_be_expanded(formula: Formula) -> bool:
    """Return whether the formula repeats a column, and has no function but powers."""
    uses = [node for node in formula.typical if node.name == "variable"]
    rational_names = ("constant", "variable", *WRITTEN_WITH_SIGNS)
    is_rational = all(node.name in rational_names for node in formula.typical)
    return is_rational and len({*uses}) < len(uses)


class Rationals(Adviser):
    """`Rationals` tests once whether a tree, its square or its log is a ratio of polynomials."""

    ingredient = "rationals"
    _has_run, _basis = False, Basis(())

    def is_due(self, occasion: Occasion, age: float) -> bool:
        """Wait for the first review, since the restarts may find a form that is not expanded."""
        return not self._has_run and occasion in (Occasion.REVIEW, Occasion.END)

    def basis(self, earlier: Basis, is_due: bool) -> Basis:
        self._basis = earlier
        return earlier

    def _is_wanted(self) -> bool:
        return self._is_unsolved() or _may_be_expanded(self._pipeline.archive.best().formula)

    def _variables_of(self, tree: int) -> list[int]:
        """Return the tree's variables, but of a wide table only those that screening has left."""
        indices = self._structure.linear_variables(tree)
        if self._spec.form.template or not self._basis.variables:
            return indices
        columns = self._structure.variables.search_columns
        kept = {columns[int(program[0].operand)] for program in self._basis.variables}
        return [indices[column] for column in sorted(kept)]

    @np.errstate(all="ignore")
    def offer_formulas(self, must_stop: Callable[[], bool]) -> bool:
        self._has_run = True
        pipeline, structure = self._pipeline, self._structure
        formula = pipeline.archive.best().formula
        forms = structure.forms_of(formula) if self._is_wanted() else None
        if not forms:
            return False
        for tree, residuals in partial_residuals(formula, structure, pipeline.likelihood).items():
            rows = largest_group(residuals.rows(pipeline.likelihood.data.groups).weighted_rows())
            rows = uniform(rows, _ROWS, np.random.default_rng(0))
            chosen = self._variables_of(tree)
            variables = [structure.tree_variables[tree][index] for index in chosen]
            tests = _formulas_for(rows.X[:, chosen], rows.y, variables, self._spec.syntax.operators)
            while self._is_wanted() and not must_stop():
                if (ratios := attempt(next, tests, None)) is None:
                    break
                # A factored form is shorter, and has tighter intervals.
                ratios += [*filter(None, (attempt(compact, r, self._size) for r in ratios))]
                pipeline.add(structure.with_tree(formula, forms, tree, ratio) for ratio in ratios)
        return True

    def _size(self, form: Sum) -> int:
        return len(self._structure.search_builder.build(form)[0])

    def state(self) -> bool:
        return self._has_run

    def restore(self, state: bool) -> None:
        self._has_run = state
