"""What the mirror decides with no server: settings, names, the setup script, freshness and pins."""

from pathlib import Path

import pytest

from connectors.errors import LakehouseError
from connectors.targets.snowflake.setup import setup_statements
from connectors.targets.snowflake.statements import found_columns, literal, shown_columns
from lakehouse.config.project import parse_project
from tasks.maintenance.policy import held_by
from tasks.mirror.sync import SyncPosition
from tasks.mirror.task import DatasetFreshness
from tests.support.snowflake_account import SnowflakeAccount

SQL_LAKE = "{location: 's3://bucket/lake', catalog: {uri: 'sqlite:///c.db'}}"
URL = "snowflake://me@org-account/lake?private_key_file=key.p8"


def project(mirrors="snow: {onboarding: shop, target: snow}", lake=SQL_LAKE, url=URL):
    text = f"""
        lake: {lake}
        connections: {{db: 'sqlite:///a.db', snow: '{url}'}}
        onboardings: {{shop: {{source: db, tables: [a.b]}}}}
        mirrors: {{{mirrors}}}
    """
    return parse_project(text.encode(), Path("/project/lakehouse.yaml"))


def with_keys(keys):
    return f"snow: {{onboarding: shop, target: snow, {keys}}}"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"lake": "{location: ./lake}"}, "line 5: mirrors.snow: expected a lake on S3"),
        ({"lake": SQL_LAKE.replace("bucket", "my.bucket")}, "without dots"),
        ({"mirrors": with_keys("auto_refresh: true")}, "auto_refresh: expected false"),
        ({"mirrors": with_keys("vended_credentials: true")}, "only a REST catalog"),
        ({"mirrors": with_keys("catalog: glue")}, "the lake's catalog is not glue"),
        ({"mirrors": with_keys("volume_url: here")}, "volume_url: expected s3://"),
        ({"mirrors": with_keys("intervall: 1m")}, "did you mean interval"),
        ({"mirrors": "snow: {onboarding: shops, target: snow}"}, r"name of an onboarding \(shop\)"),
        ({"mirrors": "snow: {onboarding: shop, target: ice}"}, r"name of a connection \(db, snow\)"),
        ({"mirrors": "snow: {onboarding: shop, target: db}"}, "connections.db: expected a Snowflake connection"),
        ({"mirrors": "shop_storage: {onboarding: shop, target: snow}"}, "a name of its own"),
        ({"mirrors": "a: &a {onboarding: shop, target: snow}, b: *a"}, "another database than that of a"),
        ({"url": "snowflake://me:hunter2@account"}, "a user, an account and a database"),
        ({"url": "snowflake://me:hunter2@account/lake/public"}, "no schema"),
        ({"url": "snowflake://me@account/lake"}, "expected private_key_file"),
        ({"url": f"{URL}&private_key_file_pwd=hunter2"}, "A passphrase goes after USER:"),
        ({"url": f"{URL}&protocol=http"}, "expected protocol=https"),
    ],
)
def test_a_mirror_that_cannot_work_is_refused_with_the_reason(given, words):
    with pytest.raises(LakehouseError, match=words) as caught:
        project(**given)
    assert "hunter2" not in str(caught.value)


def test_names_in_the_project_file_follow_snowflakes_rule_and_the_key_is_beside_the_file():
    [task] = project(with_keys("""external_volume: '"Mine"'"""), url=f"{URL}&role=a-b").tasks(["snow"])
    account, access = task.mirror.account, task.mirror.access
    assert (account.database, account.role, access.volume) == ("LAKE", "a-b", "Mine")
    assert account.private_key_file == "/project/key.p8"


def test_a_metadata_path_is_relative_to_the_volume_and_must_be_inside_it():
    access = project(with_keys("volume_url: 's3://bucket/'")).tasks(["snow"])[0].mirror.access
    assert access.relative("s3://bucket/lake/t/1.json") == "lake/t/1.json"
    with pytest.raises(LakehouseError, match="outside the external volume"):
        access.relative("s3://bucket-2/lake/t/1.json")


@pytest.mark.parametrize(
    ("catalog", "words"),
    [
        ("{type: glue, glue.region: eu-west-1, glue.id: 123}", "GLUE_CATALOG_ID = '123'\n  GLUE_REGION = 'eu-west-1'"),
        ("{uri: 'https://me:hunter2@c.test/api', token: hunter2}", "CATALOG_URI = 'https://c.test/api'"),
        ("{uri: 'https://c.test', credential: 'me:hunter2', scope: a b}", "OAUTH_ALLOWED_SCOPES = ('a', 'b')"),
        ("{uri: 'https://c.test', rest.sigv4-enabled: true, rest.signing-name: glue}", "CATALOG_API_TYPE = AWS_GLUE"),
    ],
)
def test_the_setup_fits_the_lakes_catalog_and_holds_no_secret(catalog, words):
    [task] = project(lake=f"{{location: 's3://bucket/lake', catalog: {catalog}}}").tasks(["snow"])
    statements = list(setup_statements(task.mirror.account, task.mirror.access, task.onboarding.lake.catalog, None))
    account = SnowflakeAccount(None, {})
    for statement in statements:
        account.run(statement)
    account.close()
    assert "STORAGE_BASE_URL = 's3://bucket/lake/'" in statements[0]
    assert words in statements[1]
    assert "hunter2" not in "".join(statements)


def test_columns_that_differ_only_in_case_stay_apart():
    columns = ["id", "Id", "n", "N", "customerId", "unit price", "current_date"]
    shown = ["ID", "Id", "n", "N", "CUSTOMERID", "unit price", "current_date"]
    assert list(shown_columns(columns).values()) == shown
    with pytest.raises(LakehouseError, match='has no column "id"'):
        found_columns("t", ["id", "ID"], ["ID"])


def test_a_backslash_cannot_end_a_string():
    assert literal("a\\'b") == r"'a\\''b'"


def test_auto_refresh_that_is_always_one_pass_behind_still_moves_the_time():
    standing, times = DatasetFreshness(None, None), []
    for record, (lake, snowflake) in enumerate([(2, 1), (3, 2), (4, 2), (5, 4)], 1):
        standing.record_sync([SyncPosition(lake, snowflake)], (1, record), record * 10.0)
        times.append(standing.updated_to)
    assert times == [None, 10, 10, 20]


def test_a_pin_holds_a_bounded_number_of_snapshots_however_long_snowflake_is_down():
    sequences = {-number: number for number in range(1, 10_000)}
    assert held_by({-5, 77}, sequences) == {-number for number in range(5, 70)}
