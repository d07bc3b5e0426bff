"""What can be checked of deploy/ without a container engine or a cluster."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
import urllib.error
import urllib.request
from pathlib import Path

import jsonschema_rs
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from lakehouse.config.json_schema import project_schema
from lakehouse.config.project import parse_project
from lakehouse.demo.postgres import free_port
from tests.support.database import Database
from tests.support.pipeline import Pipeline
from tests.support.servers import ROOT, missing, wait_until

DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
COMPOSE = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]["lakehouse"]
KUBERNETES = {each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "kubernetes/lakehouse.yaml").read_text())}
POD = KUBERNETES["Deployment"]["spec"]["template"]["spec"]
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((DEPLOY / "grafana/lakehouse.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
TOKEN = "a-token-for-the-scraper"


def check(program, *arguments, stdin=""):
    path = shutil.which(program) or missing(f"{program} is not installed")
    done = subprocess.run([path, *arguments], input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def get(url, token=None):
    """The body, or None if the answer is not a success."""
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        error.close()
    except urllib.error.URLError:
        pass
    return None


@pytest.fixture(scope="module")
def daemon(postgres, tmp_path_factory):
    """The address of a daemon that has loaded and verified a table."""
    with Database(postgres) as db, Pipeline(db, tmp_path_factory.mktemp("deploy")) as pipeline:
        db("CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1)")
        pipeline.sync()
        pipeline.cli("verify")
        address = f"127.0.0.1:{free_port()}"
        pipeline.start("run", env={"LAKEHOUSE_LISTEN": address, "LAKEHOUSE_TOKEN": TOKEN})
        wait_until(lambda: get(f"http://{address}/readyz"))
        yield f"http://{address}"


@pytest.fixture(scope="module")
def metrics(daemon):
    # It is the last to have a value, since only the source knows it.
    wait_until(lambda: "lakehouse_task_retained_log_bytes{" in get(f"{daemon}/metrics", TOKEN), 20)
    return get(f"{daemon}/metrics", TOKEN)


def test_the_rules_and_the_dashboard_name_only_metrics_and_labels_that_are_exported(metrics):
    families = text_string_to_metric_families(metrics)
    exported = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    uses = [
        *(f"{rule['expr']} {rule['annotations']}" for rule in RULES),
        *(f"{target['expr']} {target.get('legendFormat')}" for target in TARGETS),
        *(each["query"] for each in DASHBOARD["templating"]["list"] if each["type"] == "query"),
    ]
    assert any("lakehouse_" in use for use in uses)
    for use in uses:
        names = set(re.findall(r"lakehouse_\w+", use))
        assert names <= exported.keys(), use
        mentions = re.findall(r"by \((.*?)\)|\$labels\.(\w+)|\{\{(\w+)\}\}|(\w+)=~", use)
        labels = {label for mention in mentions for label in re.findall(r"\w+", " ".join(mention))} - {"instance"}
        assert all(labels <= exported[name] for name in names), use


def test_prometheus_finds_no_fault_in_the_metrics(metrics):
    check("promtool", "check", "metrics", stdin=metrics)


def test_the_probes_are_answered_without_a_token(daemon):
    container = POD["containers"][0]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert get(daemon + container[probe]["httpGet"]["path"]), probe
    program = json.loads(re.search(r"HEALTHCHECK.*\n\s*CMD (.*)", DOCKERFILE)[1])[-1]
    for port, is_healthy in ((daemon.rpartition(":")[2], True), (str(free_port()), False)):
        done = subprocess.run([sys.executable, "-c", program.replace("8470", port)], capture_output=True, check=False)
        assert (done.returncode == 0) == is_healthy


def test_each_alert_fires_on_its_fault_and_not_otherwise():
    check("promtool", "check", "config", "--syntax-only", DEPLOY / "prometheus/prometheus.yml")
    check("promtool", "check", "rules", DEPLOY / "prometheus/alerts.yml")
    check("promtool", "test", "rules", DEPLOY / "prometheus/alerts_test.yml")
    cases = (DEPLOY / "prometheus/alerts_test.yml").read_text()
    assert [rule["alert"] for rule in RULES if rule["alert"] not in cases] == []


def test_the_dashboards_queries_are_valid_promql(tmp_path):
    queries = [target["expr"].replace("$__rate_interval", "1m") for target in TARGETS]
    rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    check("promtool", "check", "rules", tmp_path / "rules.yml")


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    # It insists that the program exists, and only warns of a key that it doesn't know.
    unit = (DEPLOY / "systemd/lakehouse.service").read_text().replace("/opt/lakehouse/bin/lakehouse", sys.executable)
    (tmp_path / "lakehouse.service").write_text(unit)
    assert "lakehouse.service" not in check("systemd-analyze", "verify", tmp_path / "lakehouse.service")


@pytest.mark.parametrize(
    ("text", "variables", "volume"),
    [
        pytest.param(
            (DEPLOY / "compose/project/lakehouse.yaml").read_text(),
            list(COMPOSE["environment"]),
            next(each.removeprefix("cache:") for each in COMPOSE["volumes"] if each.startswith("cache:")),
            id="compose",
        ),
        pytest.param(
            KUBERNETES["ConfigMap"]["data"]["lakehouse.yaml"],
            re.findall(r"--from-literal=(\w+)=", (ROOT / "docs/guides/deploy.md").read_text()),
            next(each["mountPath"] for each in POD["containers"][0]["volumeMounts"] if each["name"] == "cache"),
            id="kubernetes",
        ),
    ],
)
def test_a_shipped_project_file_loads_with_a_token_and_its_cache_on_the_volume(text, variables, volume, monkeypatch):
    for name in variables:
        monkeypatch.setenv(name, "a-value-for-deploying")
    project = parse_project(text.encode(), Path("/etc/lakehouse/lakehouse.yaml"))
    assert "LAKEHOUSE_TOKEN" in variables
    assert Path(project.lake.cache).is_relative_to(Path(volume).resolve())
    jsonschema_rs.validate(project_schema(), yaml.safe_load(text))


def test_the_image_is_built_from_every_package_and_runs_as_the_pods_user():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], project["project"]["readme"]}
    assert needed <= set(re.findall(r"^!([\w.]+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    user = int(re.findall(r"^USER (\d+)", DOCKERFILE, re.MULTILINE)[-1])
    assert user == POD["securityContext"]["runAsUser"] != 0
