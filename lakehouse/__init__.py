"""The service: the project file, the command line and the daemon. `open_project` is the way in from Python."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from connectors.errors import LakehouseError
    from lakehouse.python_api import Dataset, Lakehouse, Point, PointWarning, open_project

__all__ = ["Dataset", "Lakehouse", "LakehouseError", "Point", "PointWarning", "open_project"]


def __getattr__(name: str) -> object:
    """Late, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("lakehouse.python_api"), name)
