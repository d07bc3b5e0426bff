import gc
import os

# Before any client is imported: none may call out, or find a real account.
PREFIXES = ("AWS_", "PYICEBERG_", "PG", "SNOWFLAKE_", "LAKEHOUSE_TOKEN")
for name in [name for name in os.environ if name.startswith(PREFIXES)]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="lakehouse-test",
    AWS_SECRET_ACCESS_KEY="lakehouse-test-secret",
    AWS_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    DO_NOT_TRACK="1",
    LAKEHOUSE_KEY="0123456789abcdef" * 4,
    LAKEHOUSE_LISTEN="127.0.0.1:0",
    OPENBLAS_NUM_THREADS="1",
    SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true",
    SPARK_LOCAL_IP="127.0.0.1",
)
# As in the command itself. At Python's default, the collector takes a tenth of the tests' time.
gc.set_threshold(50_000)

import pytest  # noqa: E402

pytest.register_assert_rewrite("tests.support")

from benchmarks.s3_server import find_weed, seaweedfs  # noqa: E402
from connectors.logs import configure_logs  # noqa: E402
from lakehouse.demo.postgres import ThrowawayPostgres  # noqa: E402
from tests.support.database import Database  # noqa: E402
from tests.support.mysql import mysql_server  # noqa: E402
from tests.support.pipeline import Pipeline  # noqa: E402
from tests.support.servers import QUICK, missing, postgres_binaries  # noqa: E402

configure_logs()

# Each takes a minute or more, and if it began last, a core would have nothing to do meanwhile.
LONGEST_FILES = ["ray", "crashes", "chaos", "real_workloads", "api", "demo", "packaging", "upkeep", "moving_rows"]


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_collection_finish():
    """What has been imported stays, so no collection of garbage need visit it again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def postgres():
    """A server that many tests share. LAKEHOUSE_TEST_POSTGRES names its major version."""
    with ThrowawayPostgres(postgres_binaries(), QUICK) as server:
        yield server


@pytest.fixture
def own_postgres():
    """A server that one test may reconfigure, restart or break."""
    with ThrowawayPostgres(postgres_binaries(), QUICK) as server:
        yield server


@pytest.fixture
def db(postgres):
    with Database(postgres) as database:
        yield database


@pytest.fixture
def pipeline(db, tmp_path):
    with Pipeline(db, tmp_path) as made:
        yield made


@pytest.fixture
def t(pipeline):
    """A pipeline that already follows the empty table t(id int PRIMARY KEY, v text)."""
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text)")
    pipeline.sync()
    return pipeline


@pytest.fixture(scope="session")
def mysql():
    """MariaDB, or the server that LAKEHOUSE_TEST_MYSQLD starts."""
    with mysql_server() as server:
        yield server


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with seaweedfs(
        find_weed() or missing("SeaweedFS is not installed"), tmp_path_factory.mktemp("seaweedfs")
    ) as server:
        yield server
