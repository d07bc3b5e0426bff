import subprocess
import sys

from lakehouse.config.json_schema import schema_text
from tests.support.servers import ROOT


def test_the_published_schema_is_what_the_command_prints():
    command = [sys.executable, "-m", "lakehouse", "schema"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    published = (ROOT / "deploy/lakehouse.schema.json").read_text()
    assert published == printed, "Run: lakehouse schema > deploy/lakehouse.schema.json"


def test_the_schema_is_the_same_whatever_the_machine_and_holds_no_token():
    script = (
        "import os; os.cpu_count = lambda: 1 if os.environ['FEW'] else 64; os.environ['LAKEHOUSE_TOKEN'] = 'secret';"
        "from lakehouse.config.json_schema import schema_text; print(schema_text(), end='')"
    )
    for few in ("yes", ""):
        done = subprocess.run(
            [sys.executable, "-c", script], cwd=ROOT, env={"FEW": few}, capture_output=True, check=True
        )
        assert done.stdout.decode() == schema_text()
