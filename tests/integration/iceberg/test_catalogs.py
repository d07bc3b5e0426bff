"""The product behaves the same on every catalog, with its files on S3."""

import json
import time
from contextlib import ExitStack
from unittest import mock

import boto3
import pytest

from connectors.errors import LakehouseError
from connectors.iceberg.catalog import Lake
from connectors.iceberg.parquet import numbered
from lakehouse.cli.verify import verify_datasets
from lakehouse.operations.reload import reload_datasets
from lakehouse.query.engine import connect
from tests.support.catalogs import assert_whole, glue_lake, keys_under, lake_on, live_files, moto, rest_lake
from tests.support.database import Database
from tests.support.gateway import Answer, Gateway, after_landing, rest_error
from tests.support.pipeline import Pipeline


@pytest.fixture(scope="module")
def glue():
    with moto() as endpoint:
        yield endpoint


@pytest.fixture(params=["sqlite", "postgresql", "rest", "glue"])
def lake(request, s3, postgres, tmp_path):
    with ExitStack() as stack:
        match request.param:
            case "sqlite":
                yield s3.lake(tmp_path)
            case "postgresql":
                yield lake_on(s3, {"uri": stack.enter_context(Database(postgres)).url})
            case "rest":
                yield rest_lake(s3)
            case "glue":
                yield glue_lake(s3, request.getfixturevalue("glue"))


def load(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pipeline.sync()
    return pipeline


@pytest.fixture
def loaded(db, tmp_path, lake):
    with Pipeline(db, tmp_path, lake=lake) as pipeline:
        yield load(pipeline)


def test_changes_schema_changes_and_reloads_reach_query_and_verify(db, tmp_path, lake, s3):
    with Gateway(s3.endpoint) as store, Pipeline(db, tmp_path, lake=lake) as pipeline:
        lake["storage"]["s3.endpoint"] = store.url
        pipeline.configure()
        load(pipeline)
        copies = {f"s3:/{each.path}" for each in store.requests if "x-amz-copy-source" in each.headers}
        files = [file.file_path for name in ("t", "t__changes") for file in live_files(pipeline.table(name))]
        assert copies == set(files)
        db("UPDATE t SET v = 'c' WHERE id = 1; DELETE FROM t WHERE id = 2")
        db("ALTER TABLE t RENAME v TO w; ALTER TABLE t ADD n int[]; INSERT INTO t VALUES (3, 'd', '{7}')")
        pipeline.sync()
        pipeline.assert_equal()
        pipeline.table().delete("id = 3")
        assert reload_datasets(pipeline.project, pipeline.project.datasets([]), "a test") == []
        pipeline.assert_equal()
        sql = "SELECT w, hdr__is_current FROM shop_public.t__history WHERE id = 1 ORDER BY hdr__change_seq"
        with connect(pipeline.project, sql) as (connection, _):
            assert connection.sql(sql).fetchall() == [("a", False), ("c", True)]
        findings = verify_datasets(pipeline.project, [], 30, repair=False, quiet=True)
        assert [each.result for each in findings] == ["equal"]


def test_a_renamed_then_dropped_table_keeps_its_history(loaded):
    loaded.configure(datasets={"public.t": {"table": "u"}})
    loaded.db("UPDATE t SET v = 'c' WHERE id = 1")
    loaded.sync()
    assert sorted(name for _, name in loaded.catalog.list_tables("shop_public")) == ["u", "u__changes"]
    assert loaded.rows("u") == [(1, "c"), (2, "b")]
    loaded.catalog.drop_table("shop_public.u")
    loaded.db("DELETE FROM t WHERE id = 2")
    loaded.sync()
    assert loaded.rows("u") == [(1, "c")]
    assert loaded.changes("u") == [("L", 1, "a"), ("L", 2, "b"), ("U", 1, "c"), ("D", 2, None)]
    assert_whole(loaded.table("u__changes"))


def test_upkeep_compacts_expires_sweeps_and_prunes(loaded, s3):
    loaded.lake["upkeep"] = {"keep_snapshots": 1}
    loaded.configure()
    loaded.db("UPDATE t SET v = 'c' WHERE id = 1")
    loaded.sync()
    landing = f"{loaded.project.lake.landing_location}/shop/cdc/data/"
    assert keys_under(s3, landing)
    with (
        mock.patch("time.time", return_value=time.time() + 7200),
        mock.patch("tasks.maintenance.file_cleanup._CLOCK_SLACK", -5),
    ):
        loaded.upkeep()
    for table in (loaded.table("t"), loaded.table("t__changes")):
        [snapshot], [file] = table.snapshots(), live_files(table)
        needed = {file.file_path, snapshot.manifest_list, *(m.manifest_path for m in snapshot.manifests(table.io))}
        assert {key for key in keys_under(s3, f"{table.location()}/") if key.endswith((".parquet", ".avro"))} == needed
    assert keys_under(s3, landing) == set()
    loaded.db("DELETE FROM t WHERE id = 1")
    loaded.sync()
    assert (loaded.rows(), len(loaded.changes())) == ([(2, "b")], 4)
    secrets = [loaded.db.server.password, "lakehouse-test-secret"]
    for url in keys_under(s3, loaded.lake["location"]) | keys_under(s3, loaded.project.lake.landing_location):
        bucket, _, key = url.removeprefix("s3://").partition("/")
        content = s3.client().get_object(Bucket=bucket, Key=key)["Body"].read()
        assert [secret for secret in secrets if secret.encode() in content] == []


def test_a_postgresql_catalog_outlives_its_idle_connections(db, tmp_path, s3):
    lake = lake_on(s3, {"type": "sql", "uri": db.url.replace("postgresql://", "postgres://")})
    opened = Lake(Pipeline(db, tmp_path, lake=lake).project.lake)
    opened.create("a.t", numbered([("id", "int")]), {})
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    assert db(f"SELECT pg_terminate_backend(pid, 10000) {others}")
    assert opened.table("a.t")


def test_a_relative_sqlite_catalog_is_beside_the_project_file(db, tmp_path, monkeypatch):
    pipeline = Pipeline(db, tmp_path / "a%41 b", lake={"catalog": {"uri": "sqlite:///own.db"}})
    monkeypatch.chdir(tmp_path)
    Lake(pipeline.project.lake)
    assert list(tmp_path.rglob("own.db")) == [pipeline.folder / "own.db"]


def calls(gateway, operation):
    return [json.loads(each.body) for each in gateway.requests if is_call(each, operation)]


def is_call(request, operation):
    return request.headers.get("X-Amz-Target") == f"AWSGlue.{operation}"


@pytest.fixture
def on_glue(db, tmp_path, s3, glue):
    with Gateway(glue) as gateway, Pipeline(db, tmp_path, lake=glue_lake(s3, gateway.url)) as pipeline:
        yield pipeline, gateway


def test_a_thousand_columns_fit_glues_limits_and_commits_archive_no_versions(on_glue):
    pipeline, gateway = on_glue
    pipeline.db(f"CREATE TABLE t(id int PRIMARY KEY, {', '.join(f'c{n:062} varchar(200)' for n in range(999))})")
    pipeline.db("INSERT INTO t VALUES (1)")
    pipeline.sync()
    assert pipeline.rows("t", "id") == [(1,)]
    updates = calls(gateway, "UpdateTable")
    assert [(each["SkipArchive"], "VersionId" in each) for each in updates] == [(True, True)] * 2
    # The stand-in enforces no limit, so it is read from Amazon's description of the API.
    model = boto3.client("glue", "us-east-1", endpoint_url=gateway.url).meta.service_model
    limit = model.shape_for("ParametersMapValue").metadata["max"]
    assert (
        max(len(value.encode()) for each in updates for value in each["TableInput"]["Parameters"].values()) < limit / 2
    )


@pytest.mark.parametrize("operation", ["CreateTable", "DeleteTable"])
def test_a_rename_in_glue_survives_a_lost_answer(on_glue, operation):
    pipeline, gateway = on_glue
    lake = Lake(pipeline.project.lake)
    lake.create("a.t", numbered([("id", "int")]), {})
    lost = gateway.once(lambda request: is_call(request, operation), after_landing(Answer(504, b"{}")))
    lake.rename("a.t", "a.u")
    assert lost
    assert lake.catalog.list_tables("a") == [("a", "u")]


@pytest.mark.parametrize("parameters", [{"classification": "csv"}, {"table_type": "delta"}])
def test_a_glue_table_of_another_kind_is_left_alone(on_glue, parameters):
    lake = Lake(on_glue[0].project.lake)
    lake.create_namespace("a")
    lake.catalog.glue.create_table(DatabaseName="a", TableInput={"Name": "t", "Parameters": parameters})
    with pytest.raises(LakehouseError, match="exists, and is not an Iceberg table"):
        lake.table("a.t")


@pytest.fixture
def on_rest(db, tmp_path, s3):
    with Gateway(s3.catalog_endpoint) as gateway, Pipeline(db, tmp_path, lake=rest_lake(s3, gateway.url)) as pipeline:
        yield pipeline, gateway


@pytest.mark.parametrize("status", [401, 419])
def test_an_expired_token_is_renewed_without_being_shown_again(on_rest, status):
    pipeline, gateway = on_rest
    lake = Lake(pipeline.project.lake)
    lake.create("a.t", numbered([("id", "int")]), {})
    expired = gateway.requests[-1].headers["Authorization"]

    def rule(request):
        if request.headers["Authorization"] == expired:
            return rest_error(status)
        if request.path.endswith("/tokens"):
            return Answer(200, b'{"access_token": "renewed", "token_type": "bearer"}')
        request.headers.replace_header("Authorization", expired)
        return None

    gateway.rule = rule
    assert lake.table("a.t")


def test_keys_that_the_catalog_hands_out_replace_ours_and_are_renewed_before_they_expire(on_rest, s3):
    pipeline, gateway = on_rest
    pipeline.lake["storage"] |= {"s3.role-arn": "arn:aws:iam::123456789012:role/ours", "s3.session-token": "ours"}
    # Our own identity is still the landing zone's, and this role cannot be assumed.
    pipeline.lake["landing"] = "./landing"
    issued = []

    def vend(request):
        answer = request.forward()
        if "/tables" in request.path:
            issued.append(f"vended{len(issued)}")
            expiry = str(int(time.time() + 3600) * 1000)
            keys = {
                "s3.access-key-id": issued[-1],
                "s3.secret-access-key": "x",
                "s3.session-token-expires-at-ms": expiry,
            }
            answer.body = json.dumps(json.loads(answer.body) | {"config": keys, "storage-credentials": []}).encode()
        return answer

    with Gateway(s3.endpoint) as store:
        gateway.rule, store.rule = vend, lambda _: Answer(404)
        pipeline.lake["storage"]["s3.endpoint"] = store.url
        pipeline.configure()
        table = Lake(pipeline.project.lake).create("a.t", numbered([("id", "int")]), {})
        for later, key in ((60, "vended0"), (3000, "vended1"), (3060, "vended1")):
            with mock.patch("time.time", return_value=time.time() + later):
                table.io.new_input(table.iceberg.metadata_location).exists()
            assert f"Credential={key}/" in store.requests[-1].headers["Authorization"]
            assert "x-amz-security-token" not in store.requests[-1].headers


def test_every_snapshot_is_asked_for_whatever_the_catalog_prefers(on_rest):
    pipeline, gateway = on_rest

    def prefer_refs(request):
        config = json.loads(request.forward().body)
        return Answer(
            200, json.dumps(config | {"overrides": config["overrides"] | {"snapshot-loading-mode": "refs"}}).encode()
        )

    gateway.once(lambda request: "/config" in request.path, prefer_refs)
    assert Lake(pipeline.project.lake).table("a.t") is None
    [load] = (each for each in gateway.requests if "/tables/" in each.path)
    assert load.path.endswith("snapshots=all")


def test_partitioning_and_comments_are_committed_and_changed(loaded, lake):
    loaded.db(f"COMMENT ON COLUMN t.v IS 'one\ntwo {'x' * 300}'")
    for partition_by, sort_by in (("bucket(2, id)", "v"), ("v", "id")):
        loaded.db("UPDATE t SET v = v || '!'")
        loaded.configure(datasets={"public.t": {"partition_by": partition_by, "sort_by": sort_by}})
        loaded.sync()
        loaded.assert_equal()
    table = loaded.table()
    assert {file.spec_id for file in live_files(table)} == {table.spec().spec_id} == {2}
    is_glue = lake["catalog"].get("type") == "glue"
    assert table.schema().find_field("v").doc == (f"one two {'x' * 247}" if is_glue else f"one\ntwo {'x' * 300}")


@pytest.mark.parametrize("lake", ["rest"], indirect=True)
def test_the_history_view_is_registered_and_follows_the_schema(db, tmp_path, lake):
    # SeaweedFS does not list its endpoints.
    lake["catalog"]["view-endpoints-supported"] = "true"
    loaded = load(Pipeline(db, tmp_path, lake=lake))

    def view():
        found = loaded.catalog.load_view("shop_public.t__history").metadata
        version = next(each for each in found.versions if each.version_id == found.current_version_id)
        schema = next(each for each in found.schemas if each.schema_id == version.schema_id)
        return (
            found.view_uuid,
            schema.column_names,
            {each.root.dialect: each.root.sql for each in version.representations},
        )

    first, columns, sql = view()
    assert (columns[:2], columns[-1]) == (["id", "v"], "hdr__deleted")
    assert sql["spark"] in loaded.cli("views", "--dialect", "spark").stdout
    loaded.db("ALTER TABLE t RENAME v TO w")
    loaded.sync()
    same, columns, sql = view()
    assert (same, columns[:2], '"w"' in sql["trino"]) == (first, ["id", "w"], True)


@pytest.mark.parametrize("lake", ["rest"], indirect=True)
def test_the_registered_view_follows_a_retype_and_a_rename_and_goes_while_history_is_off(db, tmp_path, lake):
    lake["catalog"]["view-endpoints-supported"] = "true"
    loaded = load(Pipeline(db, tmp_path, lake=lake))
    loaded.db("ALTER TABLE t ALTER v TYPE int USING 1")
    loaded.configure(datasets={"public.t": {"table": "u"}})
    loaded.sync()
    assert loaded.catalog.list_views("shop_public") == [("shop_public", "u__history")]
    found = loaded.catalog.load_view("shop_public.u__history").metadata
    [version] = (each for each in found.versions if each.version_id == found.current_version_id)
    for each in version.representations:
        assert "TRY_CAST(" in each.root.sql
        assert each.root.sql in loaded.cli("views", "--dialect", each.root.dialect).stdout
    loaded.configure(history=False)
    loaded.sync()
    assert loaded.catalog.list_views("shop_public") == []
