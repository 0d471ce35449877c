"""`WholeTable` carries a search's noise and finalists from its working rows to all rows."""

import math
from collections.abc import Callable
from functools import cached_property, partial

from gpusr.data.dataset import Dataset
from gpusr.expression.formula import Formula
from gpusr.refine.archive import Archive, Candidate
from gpusr.refine.finishing.finisher import Finisher
from gpusr.refine.fitting.fitter import FormulaFitter
from gpusr.refine.residuals import evidence_per_row, shared_errors_of
from gpusr.refine.results import Results
from gpusr.refine.structures.base import Structure
from gpusr.spec.likelihoods.base import Likelihood, Noise
from gpusr.spec.likelihoods.outliers import remote_rows

# If the working rows lack some of the groups, this many candidates are fitted to all groups.
_GROUP_FINALISTS = 3


class WholeTable:
    def __init__(
        self, data: Dataset, working: Dataset, first: Likelihood, structure: Structure
    ) -> None:
        """Start from `first`, the likelihood of the working rows before any noise is known."""
        self._data, self._first, self._structure = data, first, structure
        self.is_sampled = working is not data
        self._lacks_groups = working.group_count < data.group_count
        if not (first.is_least_squares or data.classes):
            # A loss may refuse a target that is not among the working rows.
            _ = self._plain

    @cached_property
    def _plain(self) -> Likelihood:
        return self._first.settings.on(self._data) if self.is_sampled else self._first

    def _fitter(self, likelihood: Likelihood) -> FormulaFitter:
        return FormulaFitter(likelihood, self._structure.spec, self._structure.variables)

    def on_all_groups(self, formula: Formula, is_late: Callable[[], bool]) -> Formula:
        is_short = self._lacks_groups
        return self._fitter(self._plain).on_all_groups(formula, is_late) if is_short else formula

    def _noise_of(self, reference: Formula, evidence: float, floor: float) -> Noise | None:
        data, formula = self._data, self._structure.variables.formula_to_user(reference)
        noise_of = partial(self._plain.noise_of, own=int(formula.varies.sum()))
        noise = noise_of(formula.outputs(data.X, data.groups), evidence, floor)
        if not (noise and noise.outliers.any()):
            return noise
        if not (remote := noise.outliers & remote_rows(data.X)).any():
            return noise
        # The formula may miss the remote outliers only because it extrapolates to them.
        fitter = self._fitter(self._plain.under(noise.with_rows_back(remote)))
        fit = fitter.fit_each([reference])[0]
        refit = fit and noise_of(fitter.solver.outputs(fit.formula), evidence, floor)
        return refit if refit and refit.length < noise.length else noise

    def likelihood_for(self, archive: Archive, reference: Formula, kind: Noise) -> Likelihood:
        """Return the likelihood of all rows, with the noise of this kind that a formula leaves."""
        working, noise = archive.likelihood, None
        is_plain = working.is_least_squares and kind.is_plain and working.noise.is_plain
        if is_plain and not self.is_sampled:
            return working
        if not working.settings.is_squared:
            noise = self._noise_of(reference, working.evidence, kind.floor)
        whole = self._plain.under(noise, working.evidence)
        errors = working.shared_errors
        if self.is_sampled:
            only = reference if self._structure.has_groups else None
            if (evidence := evidence_per_row(archive, whole, only)) != whole.evidence:
                whole = whole.under(noise, evidence)
            formula = self._structure.variables.formula_to_user(only or archive.best().formula)
            errors = shared_errors_of(whole, formula, errors) if archive.relative_loss() else errors
        return whole.sharing(errors).for_results()

    def results(
        self,
        archive: Archive,
        fitter: FormulaFitter,
        finalists: list[Candidate],
        reference: Formula,
        kind: Noise,
        is_late: Callable[[], bool],
    ) -> Results:
        """Finish the finalists of an archive, under the noise that the `reference` leaves."""
        on_all_groups, first = {}, finalists[0]
        if self._lacks_groups and first.loss < math.inf:
            finalists = finalists[:_GROUP_FINALISTS]
            reference = self.on_all_groups(first.formula, is_late)
            on_all_groups[first.formula] = reference

        def finish(whole: Likelihood) -> tuple[Formula, Results]:
            finisher = Finisher(self._structure, fitter, whole, is_late, on_all_groups)
            return finisher.finish(finalists, archive.refused_rivals())

        chosen, results = finish(self.likelihood_for(archive, reference, kind))
        assumed = results.likelihood.noise.outliers
        if self.is_sampled or is_late() or not assumed.any():
            return results
        # If the choice disagrees with the reference on some outliers, the choice decides.
        whole = self.likelihood_for(archive, chosen, kind)
        outliers = whole.noise.outliers
        return finish(whole)[1] if (outliers != assumed).any() else results
