"""Small tables share landing files, and each can still be erased from them alone."""

import pytest

from connectors.errors import LakehouseError
from lakehouse.operations.forget import forget_row
from tests.support.leaks import leaks

TABLES = ("forgotten", "protected", "stalled", "departed")


def test_erasing_from_a_shared_file_leaves_none_of_one_datasets_values_and_all_of_anothers(pipeline):
    pipeline.configure(datasets={"public.stalled": {"on_schema_change": "suspend"}})
    pipeline.db("".join(f"CREATE TABLE {name}(id int PRIMARY KEY, v text);" for name in TABLES))
    pipeline.sync()
    pipeline.db("INSERT INTO stalled VALUES (9, 'BACK'); DELETE FROM stalled")
    pipeline.sync()
    pipeline.db("ALTER TABLE stalled ADD w int")
    pipeline.db("".join(f"INSERT INTO {name} VALUES (1, '{name.upper()}');" for name in TABLES))
    pipeline.db(
        "DELETE FROM forgotten; DELETE FROM departed; INSERT INTO stalled VALUES (9); DELETE FROM stalled WHERE id = 9"
    )
    assert list(pipeline.try_sync()) == ["public.stalled"]
    secrets = [name.upper() for name in TABLES]
    assert {secret for path, secret in leaks(pipeline.folder, *secrets) if path.endswith(".pack")} == set(secrets)
    pipeline.configure(exclude=["public.departed"], privacy={"public.protected": {"v": "nullify"}})
    assert list(pipeline.try_sync()) == ["public.stalled"]
    assert [forget_row(pipeline.project, name, ["1"]) for name in ("public.forgotten", "public.departed")] == [2, 2]
    with pytest.raises(LakehouseError, match="changes that wait to be stored there have its key"):
        forget_row(pipeline.project, "public.stalled", ["9"])
    assert {secret for _, secret in leaks(pipeline.folder, *secrets, "BACK")} == {"STALLED"}
    pipeline.cli("resume")
    pipeline.sync()
    assert pipeline.changes("stalled", "id")[0] == ("I", 1)
    pipeline.assert_equal("public.stalled")
