"""Reading DuckDB's query plans. Their JSON is not a stable interface, so no other module looks inside one."""

import json
import re
from typing import Any

_KNOWN_SCANS = ("PYTHON_ARROW_SCAN", "ARROW_SCAN", "RANGE", "GENERATE_SERIES", "UNNEST")


def stand_in(number: int) -> str:
    """A name for a column, that can be found in a plan."""
    return f"lakehouse_column_{number}_"


def stand_ins_read(plan: str) -> set[int] | None:
    """The numbers of the stand-ins in a plan from EXPLAIN. None if it also reads something else, such as a file."""
    scans = (each.get("Function") for each in _objects(plan) if "Function" in each or "Table" in each)
    if any(each not in _KNOWN_SCANS for each in scans):
        return None
    return {int(each) for each in re.findall(r"lakehouse_column_(\d+)_", plan)}


def parameter_types(plan: str, name: str) -> set[str]:
    """The types that a plan from json_serialize_plan expects of a parameter."""
    return {each["return_type"]["id"] for each in _objects(plan) if each.get("identifier") == name}


def _objects(plan: str) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []

    def collect(each: dict[str, Any]) -> dict[str, Any]:
        found.append(each)
        return each

    json.loads(plan, object_hook=collect)
    return found
