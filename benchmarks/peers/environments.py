"""Each peer runs in an environment of its own, which is made when it is first needed."""

import os
import subprocess
import sys
from glob import glob
from pathlib import Path

FOLDER = Path(__file__).parent
_ICEBERG = "pyiceberg[pyarrow,sql-sqlite]==0.12.*"
_PACKAGES = {
    "adbc_by_hand": [_ICEBERG, "adbc-driver-postgresql==1.13.0"],
    "dlt_pipeline": [
        "dlt[filesystem,pyiceberg,sql_database]==1.31.0",
        "connectorx==0.4.6",
        "psycopg[binary]",
        "pandas",
    ],
    "debezium_engine": [_ICEBERG, "pydbzengine==3.6.3.0"],
    "binlog_iterator": ["mysql-replication==1.0.17"],
    "django_migrations": ["wagtail==8.1.1", "django==5.2.20", "psycopg[binary]"],
}


def peer(name: str, *arguments: object) -> list[str]:
    """The command that runs it."""
    environment, packages = Path(sys.prefix, "peers", name), _PACKAGES[name]
    python, stamp = environment / "bin/python", environment / "packages"
    if not stamp.exists() or stamp.read_text() != str(packages):
        print(f"  Installing {', '.join(packages)} ...", flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *packages], check=True
        )
        stamp.write_text(str(packages))
    for home in glob("/usr/lib/jvm/java-17-openjdk-*"):
        os.environ.setdefault("JAVA_HOME", home)
    return [str(python), str(FOLDER / f"{name}.py"), *map(str, arguments)]
