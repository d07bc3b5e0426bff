"""Running every check, so that one attempt tells a person all that they have to mend."""

from collections.abc import Callable

from connectors.errors import FatalError, LakehouseError, TransientError


def require_all(*checks: Callable[[], object]) -> None:
    faults = []
    for check in checks:
        try:
            check()
        except (TransientError, FatalError):
            raise
        except LakehouseError as fault:
            faults.append(fault)
    if faults:
        raise LakehouseError("\n\n".join([*map(str, faults[:-1]), faults[-1].cause]), faults[-1].remedy)
