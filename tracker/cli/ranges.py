"""Types for numeric flags."""

import math
from typing import Any

import click


class FloatRange(click.FloatRange):
    """A float range that rejects NaN."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("nan is not a number.", param, ctx)
        return number


NON_NEGATIVE = FloatRange(min=0)
