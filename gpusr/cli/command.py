"""Extend Typer's commands with help in groups, and a warning about a repeated flag."""

import warnings
from collections import Counter
from typing import Any

from typer.core import TyperCommand

from gpusr.api.options import EFFORT, FORMULAS, KNOWN, LAWS, MACHINE, METHOD, NOISE
from gpusr.cli.statuses import BROKEN_PIPE

COLUMNS, RESULTS, READING = "Columns", "Results", "Reading the table, where it is ambiguous"
_GROUPS = (
    "Arguments",
    COLUMNS,
    RESULTS,
    EFFORT,
    NOISE,
    FORMULAS,
    KNOWN,
    LAWS,
    READING,
    METHOD,
    MACHINE,
)


class Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {title: [] for title in (*_GROUPS, "Options")}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
                groups[getattr(parameter, "rich_help_panel", None) or usual].append(record)
        for title, records in groups.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Typer would give status 1, which stands for failed runs.
            raise SystemExit(BROKEN_PIPE) from None

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = [*args]
        values, _, given = self.make_parser(ctx).parse_args([*args])
        for parameter, uses in Counter(given).items():
            if uses > 1 and not (parameter.multiple or getattr(parameter, "is_flag", False)):
                warnings.warn(
                    f"{parameter.opts[0]} is given {uses} times, and only the last counts: "
                    f"{values[str(parameter.name)]}",
                    stacklevel=1,
                )
        return super().parse_args(ctx, args)
