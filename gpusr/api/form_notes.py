"""Say where a model's alternatives part from it, and how sure its groups' sharing is."""

from collections.abc import Collection

import numpy as np

from gpusr.api.error_notes import short_number
from gpusr.data.dataset import Dataset
from gpusr.expression.printing import quote_name
from gpusr.expression.reference import Floats
from gpusr.model.record import Record

# The alternatives get a note if they have this probability together. Each needs this much.
_NOTABLE, _LEAST_PROBABILITY = 0.1, 0.02
# They are compared this share of a column's range beyond it: for one column, and among several.
_REACH, _JOINT_REACH = 1.0, 0.25
_POINTS, _ROWS, _MOST_COLUMNS = 600, 64, 6


@np.errstate(all="ignore")
def _disagreement(record: Record, rivals: list[Record], X: Floats, groups: np.ndarray) -> Floats:
    """Return the rivals' RMS distance from the model, over an observation's standard deviation."""
    assert record.estimates
    own = record.outputs(X, groups)
    distances = np.array([rival.outputs(X, groups) - own for rival in rivals])
    distances /= record.estimates.deviation_at(own, groups)
    squares = np.square(np.where(np.isfinite(distances), distances, 0))
    return np.asarray(np.sqrt(np.average(squares, 0, [rival.probability for rival in rivals])))


def _beyond(low: float, high: float, share: float) -> tuple[float, float]:
    """Widen a range, but keep a column of one sign on its side of zero."""
    lower, higher = low - share * (high - low), high + share * (high - low)
    if low >= 0:
        lower = max(lower, low / 2)
    if high <= 0:
        higher = min(higher, high / 2)
    return lower, higher


def _rounded(value: float, width: float) -> str:
    digits = 2 + int(np.log10(max(abs(value) / width, 1)) + 0.7)
    return short_number(value, digits) if digits < 7 else f"{value:.{digits}g}"


def _along_a_column(record: Record, rivals: list[Record], rows: Dataset, column: int) -> str:
    name, (low, high) = quote_name(record.variables[column]), rows.spans()[column]
    X, width = np.zeros((_POINTS, rows.X.shape[1]), order="F"), high - low
    X[:, column] = grid = np.linspace(*_beyond(low, high, _REACH), _POINTS)
    groups = (np.full(_POINTS, group) for group in range(min(rows.group_count, _ROWS)))
    spread = np.max([_disagreement(record, rivals, X, each) for each in groups], axis=0)
    is_within = (low <= grid) & (grid <= high)
    if spread[is_within].max() > 1:
        place = _rounded(grid[is_within][spread[is_within].argmax()], width)
        return f"the forms part most at {name} = {place}: measure there to tell them apart"
    parts = []
    for side, apart in (("below", grid < low), ("above", grid > high)):
        if len(places := grid[apart & (spread > 1)]):
            parts.append(f"{side} {name} = {_rounded(places[-(side == 'below')], width)}")
    return " and ".join(parts) and (
        f"the forms agree on the rows, and part {' and '.join(parts)}: measure there to tell "
        "them apart"
    )


def _among_columns(record: Record, rivals: list[Record], rows: Dataset, columns: list[int]) -> str:
    """Try some of the rows, as they are and with each column beyond either end of its range."""
    spans, sample = rows.spans(), rows[:: len(rows) // _ROWS + 1]
    features, tables = record.encoding.features, [sample.X]
    for column in (columns := [column for column in columns if features[column].code is None]):
        for end in _beyond(spans[column, 0], spans[column, 1], _JOINT_REACH):
            tables.append(sample.X.copy())
            tables[-1][:, column] = end
    codes = np.zeros(len(sample), np.intp) if sample.groups is None else sample.groups
    spread = _disagreement(record, rivals, X := np.vstack(tables), np.tile(codes, len(tables)))
    point = (
        f"{quote_name(record.variables[c])} = {_rounded(X[spread.argmax(), c], np.ptp(spans[c]))}"
        for c in columns
    )
    note = f"the forms part most at {', '.join(point)}: measure there to tell them apart"
    return note if columns and spread.max() > 1 else ""


def parting_note(record: Record, rows: Dataset) -> str:
    """Say where the likely alternatives differ from the model by more than the noise."""
    others = (rival for rival in record.alternatives if rival.form != record.form)
    rivals = [rival for rival in others if rival.probability >= _LEAST_PROBABILITY]
    if sum(rival.probability for rival in rivals) < _NOTABLE or not record.probability:
        return ""
    columns = sorted({column for form in (record, *rivals) for column in form.used_columns})
    has_noise = record.estimates and record.estimates.has_errors and not record.classes
    if not (has_noise and 0 < len(columns) <= _MOST_COLUMNS):
        return ""
    if len(columns) == 1 and record.encoding.features[columns[0]].code is None:
        return _along_a_column(record, rivals, rows, columns[0])
    return _among_columns(record, rivals, rows, columns)


def sharing_note(record: Record, decided: Collection[str]) -> str:
    """Give the odds for each parameter that the data made shared, or different between groups."""
    if not (record.estimates and len(record.encoding.group_labels) > 1):
        return ""

    def sharing(form: Record) -> dict[str, bool]:
        estimates = form.estimates
        return (
            dict(zip(estimates.names, estimates.varies.tolist(), strict=True)) if estimates else {}
        )

    cases = [(sharing(form), form.probability) for form in record.cases_of_its_form()]
    parts = []
    for name, varies in sharing(record).items():
        odds = [
            sum(p for case, p in cases if case.get(name) is flag) for flag in (varies, not varies)
        ]
        if name not in decided and odds[0]:
            how = "differs between groups" if varies else "is shared"
            ratio = odds[0] / odds[1] if odds[1] else np.inf
            sure = f"odds {short_number(ratio)} to 1" if ratio < 100 else "clearly"
            parts.append(f"{name} {how} ({sure})")
    return ", ".join(parts)
