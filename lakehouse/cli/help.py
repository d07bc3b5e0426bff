"""Help without Python's types, such as `<bool>`. Typer has no setting for it, so we replace one of its methods."""

from typer.core import TyperArgument, TyperOption


def hide_types() -> None:
    """An option then shows only its `metavar`, such as FILE, and an argument only its name."""
    TyperOption.display_type_rich = lambda self, ctx: self.metavar  # type: ignore[method-assign]
    TyperArgument.display_type_rich = lambda self, ctx: None  # type: ignore[method-assign]
