"""This module defines `ClassifierModel`, the model that a classifier's fit returns."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.errors import InputError
from gpusr.expression.latex import as_text, to_latex
from gpusr.expression.printing import to_text
from gpusr.expression.reference import Floats
from gpusr.expression.symbolic import to_sympy, to_sympy_text
from gpusr.model.class_measures import log_probabilities
from gpusr.model.model import Model, display_text, rows_for
from gpusr.model.parameters import Parameters
from gpusr.model.record import Classes, Record


def class_scores(record: Record, X: Any, who: str) -> Floats:
    return record.scores(*rows_for(record, X, who))


def most_probable_codes(scores: Floats) -> NDArray[np.intp]:
    if undefined := np.count_nonzero(np.isnan(scores).any(axis=1)):
        warnings.warn(
            f"the formula is undefined on {undefined:,} row(s), whose probabilities are NaN and "
            "whose class is arbitrary: fit with feature_ranges that cover them",
            stacklevel=3,
        )
    if scores.shape[1] == 1:
        return (scores[:, 0] > 0).astype(np.intp)
    return np.asarray(np.where(np.isnan(scores), -np.inf, scores).argmax(axis=1))


class ClassifierModel(Model):
    """A `ClassifierModel` gives the probabilities of classes.

    With two classes, its formula is the log odds of the second. With more, each class has a
    formula, and the probabilities are their softmax.
    """

    @property
    def _classes(self) -> Classes:
        assert self._record.classes
        return self._record.classes

    @property
    def classes(self) -> NDArray[Any]:
        labels = self._classes.labels
        return np.array(labels, None if len({*map(type, labels)}) == 1 else object)

    @property
    def formulas(self) -> tuple[str, ...]:
        """The exact text of each score."""
        return tuple(to_text(program, self._record.symbols) for program in self._record.programs)

    @property
    def log_loss(self) -> float:
        """The weighted log loss on the training rows. `accuracy` and `auc` use the same rows."""
        return self._classes.measures.log_loss

    @property
    def accuracy(self) -> float:
        return self._classes.measures.accuracy

    @property
    def auc(self) -> float:
        return self._classes.measures.auc

    @property
    def parameters(self) -> Parameters:
        if self._classes.further:
            raise InputError("a model of several classes has no named constants: see its formulas")
        return super().parameters

    def decision_function(self, X: Any) -> Floats:
        """Return the log odds [rows], or with more than two classes the scores [rows, classes]."""
        scores = class_scores(self._record, X, "the model")
        return scores if self._classes.further else scores[:, 0]

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class, [rows, classes]."""
        return np.exp(log_probabilities(class_scores(self._record, X, "the model")))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable class of each row."""
        return self.classes[most_probable_codes(class_scores(self._record, X, "the model"))]

    def sympy(self) -> Any:
        """Return a SymPy expression, or with more than two classes a list of them."""
        symbols, is_far = self._record.symbols, self._has_far_variable()
        expressions = [to_sympy(program, symbols, is_far) for program in self._export_programs()]
        return expressions if self._classes.further else expressions[0]

    def latex(self) -> str:
        record = self._record
        texts = [to_latex(p, record.symbols, record.digits) for p in self._export_programs()]
        if not self._classes.further:
            return texts[0]
        pairs = zip(self._classes.labels, texts, strict=True)
        rows = (f"s_{{{as_text(str(label))}}} &= {text}" for label, text in pairs)
        return r"\begin{aligned} " + r" \\ ".join(rows) + r" \end{aligned}"

    def _export(self, to: str) -> str:
        record = self._record
        if to == "sympy" and self._classes.further:
            symbols, is_far = record.symbols, self._has_far_variable()
            texts = (to_sympy_text(program, symbols, is_far) for program in self._export_programs())
            return f"[{', '.join(texts)}]"
        if to == "latex-table" and self._classes.further:
            return f"\\begin{{tabular}}{{l}}\n${self.latex()}$\n\\end{{tabular}}"
        return super()._export(to)

    def _lines(self) -> list[str]:
        """Return a line for each formula, which says what the formula stands for."""
        record, labels = self._record, self._classes.labels
        names = [f"{record.target or 'class'} is {label}" for label in labels]
        if not self._classes.further:
            return [f"log odds({names[1]}) = {self}"]
        pairs = zip(names, record.programs, strict=True)
        return [f"score({name}) = {display_text(record, program)}" for name, program in pairs]

    def _equation(self) -> str:
        if self._classes.further:
            return self.latex()
        return f"{as_text(f'log odds({self._classes.labels[1]})')} = {self.latex()}"

    def __repr__(self) -> str:
        return f"<ClassifierModel {self} (size {self.size}, log loss {self.log_loss:.4g})>"
