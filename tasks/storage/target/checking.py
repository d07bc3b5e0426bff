"""A dataset's validation rules. The tables stay equal to the source, so the versions that fail are only counted."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from tasks.validation.rules import Check

Failures = dict[str, int | None]


def counted(failures: Failures, batches: Iterable[pa.Table], checks: Sequence[Check]) -> Failures:
    """`failures`, with those of these versions."""
    if not checks:
        return failures
    from tasks.validation.counting import failures as count

    totals = {str(check): 0 for check in checks} | failures
    for rows in batches:
        for name, failed in dict(zip(map(str, checks), count(rows, checks), strict=True)).items():
            totals[name] = None if failed is None else (totals[name] or 0) + failed
    return totals
