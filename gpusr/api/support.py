"""The one table of the options that cannot go together. Every other pair works."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from gpusr.api.options import PLACEMENT, Options, has_shape, operators_of, size_limit
from gpusr.errors import InputError
from gpusr.expression.operators import BY_NAME
from gpusr.expression.parsing import holes_named_in
from gpusr.spec.likelihoods.names import LOSSES

DETAILS = ("sigma", "censored", "feature_sigma")
"""The arguments of a fit that come with its rows, and that some options cannot go with."""
_SEARCH_OPTIONS = (
    *("scaling", "fit_intercept", "max_size", "operator_costs", "max_nesting"),
    *("constant_exponents", "interval_arithmetic", "feature_ranges"),
)
FOR_SEARCHES = (*_SEARCH_OPTIONS, "guesses", "feature_scaling", *PLACEMENT)

_PLAIN = "{1} needs the default search, not strategy gp or recipe keijzer"
_PLAIN_LOSS = "loss {loss} needs the default search: plain GP has the squared loss"
_FIXED = "{1} is for a search, and a template is fitted as it is"
_LOG_LOSS = (
    "a classifier has the log loss and the default search: leave loss, strategy and recipe unset"
)
_SIGMA = "sigma is for squared errors, so it cannot go with {0}: to weigh rows, give weights"
_LIMITS = "a target with limits, such as <0.05, cannot go with {0}"
_FEATURE_ERRORS = "{{0}} is for squared errors, so it cannot go with {0}"
_TOLERANCE = "{{0}} takes the targets as exact and bounds each error, so it cannot go with {0}"
_TWO_CLASSES = "{1} is for the log odds of two classes, but there are more"
_TEMPLATE_OF_CLASSES = "a template gives the log odds of two classes, but there are more"
_DYNAMICS = "{1} cannot go with differential equations"
_NOT_FOR_DYNAMICS = (
    *("plain GP", "classes", "other loss", "robust noise", "tolerance", "groups", "labels"),
    *("filled gaps", "monotone", "bounds", "workers", "target unit"),
)
_SHARED = "outputs that share a parameter are fitted by least squares, which cannot go with {1}"
_NOT_FOR_SHARED = (
    "groups",
    "censored",
    "feature errors",
    "tolerance",
    "own loss",
    "monotone",
    "bounds",
)

REFUSED = {
    ("classes", "plain GP"): _LOG_LOSS,
    ("classes", "noise"): _LOG_LOSS,
    ("classes", "other loss"): _LOG_LOSS,
    ("classes", "sigma"): _SIGMA.format("classes"),
    ("classes", "bounds"): "a classifier gives probabilities, so it takes no {1}",
    ("many classes", "template"): _TEMPLATE_OF_CLASSES,
    ("many classes", "holes"): _TEMPLATE_OF_CLASSES,
    ("many classes", "monotone"): _TWO_CLASSES,
    ("many classes", "groups"): _TWO_CLASSES + ": name the column in categorical",
    ("other loss", "sigma"): _SIGMA.format("the loss {loss}"),
    ("relative noise", "sigma"): "sigma gives each row's noise, so the loss cannot be relative",
    ("censored", "classes"): _LIMITS.format("classes"),
    ("censored", "other loss"): _LIMITS.format("the loss {loss}"),
    ("censored", "feature errors"): _LIMITS.format("{1}"),
    ("censored", "tolerance"): _LIMITS.format("{1}"),
    ("feature errors", "classes"): _FEATURE_ERRORS.format("classes"),
    ("feature errors", "other loss"): _FEATURE_ERRORS.format("the loss {loss}"),
    ("tolerance", "classes"): _TOLERANCE.format("classes"),
    ("tolerance", "noise"): _TOLERANCE.format("the loss {loss}"),
    ("tolerance", "other loss"): _TOLERANCE.format("the loss {loss}"),
    ("tolerance", "sigma"): _TOLERANCE.format("{1}"),
    ("tolerance", "feature errors"): _TOLERANCE.format("{1}"),
    ("plain GP", "censored"): "a target with limits needs the default search, not plain GP",
    ("plain GP", "feature errors"): _PLAIN,
    ("plain GP", "tolerance"): _PLAIN,
    ("template", "plain GP"): _FIXED,
    ("template", "guesses"): _FIXED,
    ("template", "feature scaling"): _FIXED,
    ("template", "search options"): _FIXED,
    ("template", "workers"): _FIXED,
    ("holes", "plain GP"): "{1} cannot go with the holes of a template",
    ("holes", "feature scaling"): "{1} cannot go with the holes of a template",
    ("plain GP", "noise"): _PLAIN_LOSS,
    ("plain GP", "other loss"): _PLAIN_LOSS,
    ("plain GP", "groups"): _PLAIN,
    ("plain GP", "units"): _PLAIN,
    ("plain GP", "pure constants"): _PLAIN,
    ("plain GP", "monotone"): _PLAIN,
    ("plain GP", "bounds"): _PLAIN,
    ("plain GP", "workers"): _PLAIN,
    ("Keijzer", "no intercept"): "recipe 'keijzer' centres its outputs, so it needs fit_intercept",
    (
        "Keijzer",
        "multiple scaling",
    ): "recipe 'keijzer' finds one slope, so {1} cannot be 'multiple'",
    ("Keijzer", "own operators"): "recipe 'keijzer' has only the built-in operators: define none",
    ("shifted features", "no intercept"): (
        "feature_scaling {feature_scaling!r} shifts the features, and only an intercept can absorb "
        "a shift: without one, the fit is not equivalent to a fit on the original features. "
        "Use 'scale' or 'auto', or turn fit_intercept on"
    ),
    ("pure constants", "shifted features"): (
        "{0} cannot go with feature_scaling {feature_scaling}, which needs constants with units"
    ),
}
"""The message for each pair of features. {0} and {1} stand for the options that ask for them."""
REFUSED_FOR_SEVERAL = {
    **{("dynamics", feature): _DYNAMICS for feature in _NOT_FOR_DYNAMICS},
    ("outputs", "classes"): "a classifier has one target",
    **{("shared parameters", feature): _SHARED for feature in _NOT_FOR_SHARED},
}
"""The same for the kinds of fit that have several formulas."""


class CombinationError(InputError):
    """Two options that cannot go together."""

    def __init__(self, message: str, options: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.options = tuple(options)


def _is_set(options: Options, name: str) -> bool:
    """Return whether the option asks for more than its default, which may be spelled out."""
    value, default = getattr(options, name), getattr(Options, name)
    size = size_limit(replace(options, max_size=None))
    spelled_out = {"workers": 1, "interval_arithmetic": False, "max_size": size}
    if name == "feature_ranges" and has_shape(options):
        return False
    return bool(value or default is not None) and value not in (default, spelled_out.get(name))


def features_of(options: Options, given: Collection[str] = (), classes: int = 2) -> dict[str, str]:
    """Return each feature that a fit asks for, with the name of the option that does.

    `given` names those of the `DETAILS` that the fit has, and its kind if it has several formulas.
    """

    def first_set(*names: str) -> str | None:
        return next((name for name in names if _is_set(options, name)), None)

    loss, has_template = LOSSES.get(options.loss), options.template is not None
    has_holes = has_template and holes_named_in(options.template or "", operators_of(options))
    is_squares = loss and loss.family.is_least_squares
    plain_losses = ("auto",) if options.classify else ("auto", "squared")
    features = {
        "plain GP": first_set("strategy", "recipe"),
        "Keijzer": first_set("recipe"),
        "no intercept": first_set("fit_intercept"),
        "multiple scaling": options.scaling == "multiple" and "scaling",
        "own operators": {*operators_of(options)} - {*BY_NAME} and "operators",
        "noise": is_squares and options.loss not in plain_losses and "loss",
        "relative noise": options.loss == "relative" and "loss",
        "robust noise": options.loss == "robust" and "loss",
        "own loss": not loss and "loss",
        **{kind: kind in given and kind for kind in ("dynamics", "outputs", "shared parameters")},
        "labels": first_set("categorical"),
        "filled gaps": first_set("missing"),
        "target unit": first_set("target_unit"),
        "other loss": not is_squares and "loss",
        "classes": options.classify and "classify",
        "many classes": options.classify and classes > 2 and "classify",
        "sigma": "sigma" in given and "sigma",
        "censored": "censored" in given and "censored",
        "feature errors": "feature_sigma" in given and "feature_sigma",
        "tolerance": first_set("tolerance"),
        "groups": options.groups is not None and "groups",
        "template": has_template and not has_holes and "template",
        "holes": has_holes and "template",
        "units": first_set("units", "target_unit"),
        "pure constants": first_set("dimensionless_constants"),
        "monotone": first_set("monotone"),
        "bounds": first_set("prediction_range"),
        "guesses": first_set("guesses"),
        "workers": first_set(*PLACEMENT),
        "search options": first_set(*_SEARCH_OPTIONS),
        "feature scaling": first_set("feature_scaling"),
        "shifted features": options.feature_scaling in ("standard", "minmax") and "feature_scaling",
    }
    return {feature: name for feature, name in features.items() if isinstance(name, str) and name}


def check_support(
    options: Options,
    given: Collection[str] = (),
    classes: int = 2,
    spelling: Callable[[str], str] = str,
) -> None:
    """Refuse the first pair of options that cannot go together."""
    features = features_of(options, given, classes)
    for pair, message in (REFUSED | REFUSED_FOR_SEVERAL).items():
        if features.keys() >= {*pair}:
            names = [features[feature] for feature in pair]
            raise CombinationError(message.format(*map(spelling, names), **vars(options)), names)
