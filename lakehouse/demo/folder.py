"""The folder in which the demo leaves its project file and lake."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from connectors.errors import LakehouseError

PROJECT_FILE = "lakehouse.yaml"
LOG_FILE = "daemon.log"
_MARKER = ".lakehouse-demo"
_ANOTHER = "Name another folder with --folder."

# With no password and no variable, the file still serves for queries once the database has gone.
_PROJECT = """\
# Written by lakehouse demo. The next demo in this folder replaces this file and the lake.
lake:
  location: ./lake

connections:
  shop_db: postgresql://postgres@127.0.0.1:{port}/postgres

onboardings:
  shop:
    source: shop_db
    include: ["public.%"]
    batch_interval: 1s
    reload_schedule: 5s
    datasets:
      public.customer_totals: {{key: [customer_id]}}
"""


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other demos out of the folder, and remove what an earlier one left there, but nothing else."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / _MARKER).exists() and any(folder.iterdir()):
            raise LakehouseError(f"{folder} holds files that the demo did not make.", _ANOTHER)
        marker = (folder / _MARKER).open("w")
    except OSError as error:
        raise LakehouseError(f"{folder} cannot be the demo's folder: {error.strerror}.", _ANOTHER) from None
    with marker:
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LakehouseError(f"Another demo is running in {folder}.", _ANOTHER) from None
        for earlier in filter(Path.exists, (folder / "lake", folder / ".lakehouse")):
            shutil.rmtree(earlier)
        yield


def write_project(folder: Path, port: int) -> None:
    (folder / PROJECT_FILE).write_text(_PROJECT.format(port=port))
