"""A switch for each ingredient of the default search, so that benchmarks can tell what it adds."""

import os

from gpusr.errors import unknown_name

INGREDIENTS = (
    "constants",
    "terms",
    "products",
    "transforms",
    "rationals",
    "niches",
    "deduplication",
    "restarts",
    "subsamples",
    "polish",
)


def uses(ingredient: str) -> bool:
    left_out = os.environ.get("GPUSR_WITHOUT", "").replace(",", " ").split()
    for name in (ingredient, *left_out):
        if name not in INGREDIENTS:
            raise unknown_name("ingredient in GPUSR_WITHOUT", name, INGREDIENTS)
    return ingredient not in left_out
