"""This module gives each column of a file its role, and reads the whole table."""

from pathlib import Path

from gpusr.errors import InputError
from gpusr.tables.columns import Columns
from gpusr.tables.reading import Reading
from gpusr.tables.source import UNNAMED, Source, opened
from gpusr.tables.table import Selection, Table


def _roles(role: str, columns: list[int]) -> dict[str, int]:
    return {f"{role} {place}".removesuffix(" 0"): index for place, index in enumerate(columns)}


def table_of(source: Source, selection: Selection) -> Table:
    names = source.names
    target, *_ = targets = source.choose_targets(selection.targets)
    if targets[1:] and selection.has_classes:
        raise InputError("a classifier has one target")
    sigmas = source.choose_targets(filter(None, [selection.sigma]), "column of sigma")
    if sigmas and len(sigmas) != len(targets):
        raise InputError(f"{source.spelling('sigma')} needs a column for each target")
    weights = (
        [source.choose(selection.weights, "column of weights")]
        if selection.weights is not None
        else []
    )
    others = _roles("weights", weights) | _roles("sigma", sigmas)
    if len(set(others.values())) < len(others):
        raise InputError("one column cannot hold both the weights and sigma")
    for feature, sigma in selection.feature_sigma.items():
        if isinstance(sigma, str):
            others[f"sigma of {feature!r}"] = source.choose(sigma, "column of standard errors")
    special = _roles("target", targets) | others
    listed = source.choose_all(selection.features)
    excluded = set(source.choose_all(selection.exclude))
    labels = {given: source.choose(given, "column of labels") for given in selection.labels}
    if (form := selection.template) and not targets[1:]:
        unlisted = {role: index for role, index in others.items() if index not in listed}
        unused = {target, *unlisted.values()}
        columns_named = [name for index, name in enumerate(names) if name and index not in unused]
        form.check_spelling(columns_named, names[target], may_have_indicators=True)
        for role, index in unlisted.items():
            if form.columns_among([names[index]]) and names[index] not in form.starts:
                raise InputError(
                    f"template: {names[index]!r} is the column of the {role}. List it in "
                    f"{source.spelling('parameters')} or {source.spelling('features')} to say "
                    "which it is there"
                )
        named = [source.find(name) for name in form.columns_among(columns_named)]
        listed = [*dict.fromkeys([*listed, *named])]
        excluded -= {*named}
    for index in {*labels.values()} & {*special.values()}:
        raise InputError(
            f"{names[index]!r} is the target, a weight or sigma, so it holds no labels"
        )
    for index in {*others.values(), *listed} & {*targets}:
        raise InputError(
            f"{names[index]!r} is the target, so it can be no feature, weight or sigma"
        )
    offered = listed or [index for index in range(len(names)) if index not in special.values()]
    excluded.update(labels.values())
    offered = [index for index in offered if index not in excluded]
    timed = [index for index in offered if names[index] and source.holds_times(index)]
    if timed and not listed:
        # Unless they are named, times are features only where there is no other.
        others_exist = {*source.usable_columns()[0]} & {*offered} or {*labels} - {*selection.groups}
        timed = [i for i in timed if names[i] in selection.mentioned or not others_exist]
    columns = Columns(source, special, offered, labels, timed, selection)
    if listed:
        return columns.table(offered)

    usable = [
        index for index in offered if names[index] and columns.gathered[index].counts.is_usable
    ]
    mentioned = {index for index in usable if names[index] in selection.mentioned}
    numeric = [
        index for index in usable if index in mentioned or columns.gathered[index].counts.is_numeric
    ]
    features = [i for i in numeric if i in mentioned or not UNNAMED.fullmatch(names[i])]
    keeps_all = features != numeric and selection.keeps_row_numbers()
    return columns.table(sorted({*(numeric if keeps_all else features), *timed}))


def read_table(path: Path, selection: Selection, reading: Reading) -> Table:
    with opened(path, reading) as source:
        return table_of(source, selection)
