"""A lake that cannot be used says why, shows no secret, and is never used as anyone else."""

import threading
import uuid
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import pytest
from pydantic import ValidationError

from connectors.errors import explain
from connectors.iceberg.catalog import Lake
from connectors.iceberg.durable_io import DurableFileIO
from connectors.iceberg.settings import LakeSettings
from connectors.object_store.registry import open_store
from lakehouse.demo.postgres import free_port
from tests.support.catalogs import keys_under, lake_on, rest_lake
from tests.support.gateway import Answer, Gateway, rest_error, s3_error
from tests.support.pipeline import Pipeline

SECRET = "hunter2-very-secret"
ROLE = "arn:aws:iam::123456789012:role/lake"


def nowhere():
    return f"http://127.0.0.1:{free_port()}"


def spoilt(case, s3, db, folder):
    lake = rest_lake(s3) if "rest" in case or "table bucket" in case else s3.lake(folder)
    storage, catalog = lake["storage"], lake["catalog"]
    storage["s3.max-retries"] = "0"
    match case:
        case "no bucket":
            lake["location"] = "s3://never-made/lake"
        case "wrong key":
            storage |= {"s3.access-key-id": SECRET, "s3.secret-access-key": "anything"}
        case "wrong secret":
            storage |= {"s3.access-key-id": "lakehouse-test", "s3.secret-access-key": SECRET}
        case "half a key":
            storage["s3.secret-access-key"] = SECRET
        case "no profile":
            storage["s3.profile-name"] = "never-made"
        case "no store":
            storage["s3.endpoint"] = nowhere()
        case "landing in a table bucket":
            del lake["landing"]
        case "no rest":
            lake["catalog"] = {"uri": nowhere(), "token": SECRET}
        case "wrong rest credential":
            catalog["credential"] = f"lakehouse-test:{SECRET}"
        case "no glue":
            lake["catalog"] = {"type": "glue", "glue.endpoint": nowhere(), "glue.max-retries": "0"}
        case "no postgresql":
            catalog["uri"] = f"postgresql://app@127.0.0.1:{free_port()}/catalog?password={SECRET}"
        case "wrong postgresql password":
            catalog["uri"] = db.url.replace(db.server.password, SECRET)
        case "no sqlite folder":
            catalog["uri"] = f"sqlite:///{folder}/never-made/catalog.db"
        case "unknown type":
            lake["catalog"] = {"type": "icebox", "token": SECRET}
    return lake


@pytest.mark.parametrize(
    ("case", "cause", "remedy"),
    [
        ("no bucket", "s3://never-made/lake/landing at http", "Create the bucket"),
        ("wrong key", "InvalidAccessKeyId", "s3.access-key-id"),
        ("wrong secret", "SignatureDoesNotMatch", "s3.secret-access-key"),
        ("half a key", "needs valid keys", "s3.access-key-id"),
        ("no profile", "never-made", "s3.access-key-id"),
        ("no store", "cannot be reached", "s3.endpoint"),
        ("landing in a table bucket", "refused access", "lake.landing"),
        ("no rest", "cannot be reached: [Errno", "lake.catalog"),
        ("wrong rest credential", "refused our credentials", "credential under"),
        ("no glue", "Glue cannot be reached", "lake.catalog"),
        ("no postgresql", "Connection refused", "uri under"),
        ("wrong postgresql password", "password authentication failed", "uri under"),
        ("no sqlite folder", "never-made/catalog.db cannot be used", "uri under"),
        ("unknown type", "icebox", "type: rest"),
    ],
)
def test_a_setup_fault_has_a_cause_and_a_remedy_and_leaves_no_slot(db, s3, tmp_path, case, cause, remedy):
    db("CREATE TABLE t(id int PRIMARY KEY)")
    with Pipeline(db, tmp_path, lake=spoilt(case, s3, db, tmp_path)) as pipeline, pytest.raises(Exception) as caught:
        pipeline.sync()
    problem = explain(caught.value)
    assert cause in problem.cause
    assert remedy in problem.remedy
    assert SECRET not in str(problem)
    assert db.slots() == []


def test_a_secret_that_the_catalog_echoes_reaches_no_output_and_no_status_file(db, s3, tmp_path):
    db("CREATE TABLE t(id int PRIMARY KEY)")
    with Gateway(s3.catalog_endpoint) as catalog, Pipeline(db, tmp_path, lake=rest_lake(s3, catalog.url)) as pipeline:
        del pipeline.lake["catalog"]["oauth2-server-uri"]
        pipeline.lake["catalog"]["header.X-Api-Key"] = SECRET
        pipeline.configure()
        pipeline.cli("prepare")
        catalog.rule = lambda r: rest_error(403, f"Not for {r.headers['X-Api-Key']}") if "/tables" in r.path else None
        done = pipeline.cli("run", "--once", status=1)
        status = pipeline.project.onboardings[0].zone().store.read("shop/status/storage.json").decode()
    for text in (done.stdout + done.stderr, status):
        assert "Not for ***" in text
        assert SECRET not in text
        assert "Deprecat" not in text


@pytest.mark.parametrize(("answers", "cause"), [(False, "timed out"), (True, "does not answer as Iceberg's")])
def test_a_catalog_that_is_silent_or_is_a_web_page_is_given_up(s3, answers, cause):
    ended = threading.Event()
    with Gateway(s3.catalog_endpoint) as catalog:
        catalog.rule = lambda _: (answers or ended.wait()) and Answer(200, b"<html>Welcome</html>")
        timeout = {} if answers else {"rest.request-timeout": "0.1"}
        with pytest.raises(Exception) as caught:
            Lake(LakeSettings.model_validate(lake_on(s3, {"uri": catalog.url, **timeout})))
        ended.set()
    assert cause in explain(caught.value).cause


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"storage": {"s3.endpoint": "127.0.0.1:9"}}, "a URL for s3.endpoint"),
        ({"storage": {"s3.connect-timeout": "5s"}}, "a plain number"),
        ({"storage": {"s3.endpoint": "http://127.0.0.1:9"}, "catalog": {"type": "glue"}}, "glue.endpoint"),
        ({"landing": "s3://quick--use1-az4--x-s3/landing"}, "outside a directory bucket"),
    ],
)
def test_settings_that_would_go_wrong_later_are_refused(monkeypatch, settings, expected):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    with pytest.raises(ValidationError, match=expected):
        LakeSettings.model_validate(settings)


@pytest.fixture
def fake(s3):
    """A store that holds nothing, and issues roles. It shows who is calling."""

    def rule(request):
        if b"AssumeRole" not in request.body:
            return Answer(200) if request.method == "PUT" else s3_error(404, "NoSuchKey")
        assert parse_qs(request.body.decode())["RoleArn"] == [ROLE]
        gateway.issued += 1
        expiry = (datetime.now(UTC) + gateway.lifetime).isoformat()
        keys = f"<AccessKeyId>role{gateway.issued}</AccessKeyId><SecretAccessKey>x</SecretAccessKey>"
        keys = f"<Credentials>{keys}<SessionToken>y</SessionToken><Expiration>{expiry}</Expiration></Credentials>"
        return Answer(
            200, f"<AssumeRoleResponse><AssumeRoleResult>{keys}</AssumeRoleResult></AssumeRoleResponse>".encode()
        )

    with Gateway(s3.endpoint) as gateway:
        gateway.rule, gateway.issued, gateway.lifetime = rule, 0, timedelta(hours=1)
        yield gateway


def writers(fake, properties):
    """The keys with which a landing file and then a table's file are written."""
    properties = {"s3.endpoint": fake.url, **properties}
    open_store("s3://bucket", properties).replace("a", b"")
    with DurableFileIO(properties).new_output("s3://bucket/b").create(overwrite=True) as file:
        file.write(b"b")
    signatures = [each.headers["Authorization"] for each in fake.requests[-4:] if each.method == "PUT"]
    return [each.partition("Credential=")[2].partition("/")[0] for each in signatures[-2:]]


@pytest.mark.parametrize("key", ["s3.role-arn", "client.role-arn"])
def test_a_role_is_assumed_for_the_landing_zone_and_the_tables(fake, key):
    assert writers(fake, {key: ROLE}) == ["role1", "role1"]


def test_a_role_is_assumed_again_before_it_expires(fake):
    fake.lifetime = timedelta(minutes=5)
    first = writers(fake, {"s3.role-arn": ROLE})
    second = writers(fake, {"s3.role-arn": ROLE})
    assert all(key.startswith("role") and key not in first for key in second)


def test_a_role_that_is_refused_is_never_replaced_by_our_own_keys(s3):
    bucket = s3.bucket()
    with Gateway(s3.endpoint) as gateway:
        denied = Answer(403, b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>")
        gateway.rule = lambda request: denied if b"AssumeRole" in request.body else None
        with pytest.raises(Exception) as caught:
            open_store(f"s3://{bucket}", {"s3.endpoint": gateway.url, "s3.role-arn": ROLE}).replace("a", b"")
    assert "trust policy" in explain(caught.value).remedy
    assert keys_under(s3, f"s3://{bucket}") == set()


def test_a_profile_is_used_for_the_landing_zone_and_the_tables(fake, tmp_path, monkeypatch):
    name = uuid.uuid4().hex
    (tmp_path / "keys").write_text(f"[{name}]\naws_access_key_id = profiled\naws_secret_access_key = x\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    assert writers(fake, {"s3.profile-name": name}) == ["profiled", "profiled"]


def test_amazon_is_not_asked_for_the_region_of_another_stores_bucket(fake, monkeypatch):
    monkeypatch.setattr("connectors.object_store.s3_files.resolve_s3_region", pytest.fail)
    assert writers(fake, {"s3.resolve-region": "true"}) == ["lakehouse-test"] * 2
