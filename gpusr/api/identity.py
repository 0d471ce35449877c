"""Decide whether a stored search is the one that a fit asks for."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from gpusr.api.options import PLACEMENT, Options
from gpusr.api.past_defaults import completed
from gpusr.data.dataset import Dataset
from gpusr.data.labels import label_of
from gpusr.search.snapshot import Snapshot
from gpusr.spec.search_spec import SearchSpec

_FREE_TO_CHANGE = (
    *("generations", "max_evaluations", "max_time"),
    *("backend", "n_jobs", "verbose", *PLACEMENT),
    # A snapshot has fields of its own for the seed and the population size that were used.
    *("random_state", "population_size"),
)


def _settings(options: Options) -> dict[str, Any]:
    settings = {option.name: getattr(options, option.name) for option in fields(Options)}
    kept = {name: value for name, value in settings.items() if name not in _FREE_TO_CHANGE}
    if isinstance(weights := options.class_weight, Mapping):
        kept["class_weight"] = {label_of(label): weight for label, weight in weights.items()}
    return dict(json.loads(json.dumps(kept)))


def identity_of(data: Dataset, options: Options, spec: SearchSpec) -> dict[str, Any]:
    """Return everything that the scores and shapes in a search's state depend on."""
    return {
        "data": data.digest,
        **_settings(options),
        "loss": "squared" if spec.loss.is_squared else options.loss,
        "interval_arithmetic": spec.domain.mode,
        "operators": list(spec.syntax.operators),
        "max_size": spec.syntax.size_limit,
        "GPUSR_WITHOUT": sorted(spec.tuning.left_out),
    }


def differences(stored: Snapshot, identity: dict[str, Any], options: Options) -> list[str]:
    """Return the names of the settings that differ from the snapshot's.

    An option that is newer than the snapshot counts as having had its default of that time.
    """
    # An older snapshot does not say which ingredients it left out, so any choice matches it.
    known = identity | completed(stored.identity)
    changed = [key for key, value in identity.items() if known[key] != value]
    if options.population_size not in (None, stored.population_size):
        changed.append("population_size")
    if options.random_state not in (None, stored.seed):
        changed.append("random_state")
    return changed
