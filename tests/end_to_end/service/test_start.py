import subprocess
import sys

from tests.support.servers import ROOT


def test_listing_the_commands_imports_no_heavy_library():
    script = "import sys, lakehouse.cli.main; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    heavy = {"duckdb", "fastapi", "numpy", "psycopg", "pyarrow", "pyiceberg", "sqlalchemy", "structlog", "tasks"}
    assert heavy & set(done.stdout.split()) == set()
