"""Help without Python's types, such as `<bool>`. Typer has no setting for it, so we replace one of its methods."""

from functools import partial
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption


class _WithoutTypes:
    def format_help(self: Any, ctx: Any, formatter: Any) -> None:
        for parameter in self.get_params(ctx):
            parameter.display_type_rich = partial(_placeholder, parameter)
        super().format_help(ctx, formatter)  # type: ignore[misc]


class Command(_WithoutTypes, TyperCommand):
    """A command whose help shows each option's `metavar`, and no types."""


class Group(_WithoutTypes, TyperGroup):
    """A group of commands whose help shows each option's `metavar`, and no types."""


def _placeholder(parameter: object, ctx: object) -> str | None:
    return parameter.metavar if isinstance(parameter, TyperOption) else None
