import subprocess
import sys

from tests.support.servers import ROOT


def test_listing_the_commands_imports_no_heavy_library():
    script = "import sys, lakehouse.cli.main; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    heavy = {"duckdb", "fastapi", "numpy", "psycopg", "pyarrow", "pyiceberg", "sqlalchemy", "structlog", "tasks"}
    assert heavy & set(done.stdout.split()) == set()


def test_a_run_and_a_query_import_no_pandas_and_status_no_library_for_tables(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE TABLE keyless AS TABLE t")
    for arguments in (["run", "--once"], ["query", f"FROM {pipeline.namespace}.t"]):
        done = pipeline.cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
        assert "pyarrow.lib" in done.stderr
        assert "pandas.core" not in done.stderr
    imports = pipeline.cli("status", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "lakehouse.status" in imports
    assert [each for each in ("pyarrow", "pyiceberg") if each in imports] == []
