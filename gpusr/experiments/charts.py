"""A chart is a picture as data, which a result folder can store and a report can draw."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict

Numbers = Annotated[Any, AfterValidator(lambda values: np.asarray(values, float).tolist())]
"""A field of this type accepts anything array-like, and keeps it as a list."""


class Axis(BaseModel):
    label: str
    log: bool = False
    names: list[str] = []
    """The names of the categories on a vertical axis, at 0, 1, 2 and so on from the top."""


class Series(BaseModel):
    """`low` and `high` are a band around a line, or horizontal bars through dots."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    label: str = ""
    colour: int
    style: Literal["line", "dashed", "dots"] = "line"
    x: Numbers
    y: Numbers
    low: Numbers = []
    high: Numbers = []


class Chart(BaseModel):
    title: str
    x: Axis
    y: Axis
    series: list[Series]


def stairs(x: Any, y: Any) -> dict[str, Any]:
    """Return the corners of a line that holds each y until the next x."""
    return {"x": np.repeat(x, 2)[1:], "y": np.repeat(y, 2)[:-1]}
