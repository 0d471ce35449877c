"""This module builds trees from normal forms, with the user's operators and nesting."""

from gpusr.expression.algebra import AlgebraError, Sum, attempt
from gpusr.expression.building import ProgramBuilder
from gpusr.expression.operators import DEFAULT_OPERATORS
from gpusr.expression.program import Program
from gpusr.expression.tidying import tidy
from gpusr.spec.constraints.syntax import Syntax

# These operators can be written with others.
_AVOIDABLE = {"neg", "inv", "square", "cube", "sqrt", "pow"}


class TreeBuilder:
    """A `TreeBuilder` builds programs, with x*x for x**2 where that is cheaper or may nest."""

    def __init__(self, syntax: Syntax, *, for_search: bool = False) -> None:
        self._syntax, allowed = syntax, set(syntax.operators)
        limited = {name for nesting in syntax.nestings for name in nesting[:2]}
        limited |= {name for name, cost in syntax.costs if cost > 1}
        avoidable = sorted(limited & allowed & _AVOIDABLE)
        choices = dict.fromkeys([(), *((name,) for name in avoidable), tuple(avoidable)])
        self.builders = [
            ProgramBuilder(allowed - {*avoided}, for_search=for_search) for avoided in choices
        ]

    def build(
        self, form: Sum, free_coefficients: float = 0, free_intercept: bool = False
    ) -> tuple[Program, int]:
        """Return the tree, and its complexity without the coefficients that are free."""
        syntax, arguments = self._syntax, (form, free_coefficients, free_intercept)
        built = filter(None, (attempt(builder.build, *arguments) for builder in self.builders))
        trees = [(tree, size + syntax.surcharge(tree)) for tree, size in built]
        if not trees:
            raise AlgebraError
        if len(trees) == 1:
            return trees[0]
        return min(trees, key=lambda pair: (bool(syntax.violation_in(pair[0])), pair[1]))

    def tidied(self, tree: Program) -> Program:
        """Return the tree after `tidy`, unless that makes it dearer or nests it too deeply."""
        syntax, allowed = self._syntax, set(self._syntax.operators)
        # With the default operators, a minus sign would otherwise be a product with -1.
        if allowed >= set(DEFAULT_OPERATORS):
            allowed.add("neg")
        tidier = tidy(tree, allowed)
        is_dearer = syntax.complexity(tidier) > syntax.complexity(tree)
        return tree if is_dearer or syntax.violation_in(tidier) else tidier
