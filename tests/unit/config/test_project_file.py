"""A mistake in the project file gives its line, its key and what was expected."""

import pytest

from connectors.errors import LakehouseError
from lakehouse.config.project import load_project
from lakehouse.config.starter import starter_for

GOOD = """\
connections:
  db: postgresql://app:hunter22@localhost/shop
onboardings:
  shop:
    source: db
    include: ["public.%"]
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "lakehouse.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_project(path)

    return load


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GOOD + "    exclud: [a.b]\n", "line 7: onboardings.shop.exclud: unknown key: did you mean exclude?"),
        (GOOD + "    cursor: at\n", "onboardings.shop.cursor: this is set for one dataset: put it under"),
        (GOOD + "    datasets: {a.b: {load_rate: 5MB/s}}\n", "load_rate: this is set for the whole onboarding"),
        (GOOD + "    datasets: {a.b: {cursor_column: at}}\n", "did you mean cursor?"),
        (GOOD + "    datasets: {a.b: {cursor_overlab: 1h}}\n", "did you mean cursor_overlap?"),
        (GOOD + "    datasets: {a.b: {tables: b}}\n", "did you mean table?"),
        (GOOD.replace("source", "sorce"), "line 5: onboardings.shop.sorce: unknown key: did you mean source?"),
        (GOOD + "    datasets:\n      a.b: {kye: id}\n", "line 8: onboardings.shop.datasets.a.b.kye: unknown key: did"),
        (GOOD + "lake: {zzz: 1}\n", "line 7: lake.zzz: unknown key: expected cache, catalog"),
        (GOOD.replace('["public.%"]', "[%.%]"), "line 6: include: YAML needs quotes round a value that starts with %"),
        (GOOD.replace(' ["public.%"]', "\n      - %.%"), "line 7: include: YAML needs quotes"),
        (GOOD + "    include: [a.b]\n", "line 7: onboardings.shop.include: duplicate key, first given on line 6"),
        (
            GOOD.replace("localhost", "${NO_SUCH}"),
            "line 2: connections.db: the environment variable NO_SUCH is not set",
        ),
        (GOOD.replace("localhost", "${a-b}"), "line 2: connections.db: expected ${NAME}"),
        (GOOD.replace("postgresql://", ""), "line 2: connections.db: expected a URL"),
        (GOOD.replace("db: p", 'db: "p'), "from line 2"),
        (
            GOOD.replace("source: db", "source: dv"),
            "line 5: onboardings.shop.source: expected the name of a connection",
        ),
        (
            GOOD.replace("public.%", "orders"),
            "line 6: onboardings.shop.include: expected schema.table, such as public.or",
        ),
        (GOOD.replace("public.%", "public.*"), "expected % as the wildcard, as in public.%"),
        (GOOD.replace("include", "tables"), "patterns with % go under include"),
        (GOOD.replace("include", "exclude"), "line 4: onboardings.shop: expected include or tables"),
        (GOOD + "    batch_interval: 5\n", "line 7: onboardings.shop.batch_interval: expected a length of time"),
        (GOOD + "    reload_schedule: 61 * * * *\n", "expected an interval such as 1h, or a cron line"),
        (GOOD + "    history: maybe\n", "line 7: onboardings.shop.history: expected true or false"),
        (GOOD + "    update_method: log\n", "expected 'cdc' or 'reload_and_compare'"),
        (GOOD + "    datasets: {a.b: {types: {n: money}}}\n", "expected an Iceberg type"),
        (GOOD + "    tasks: {landing: x, storage: x}\n", "x is used twice"),
        (GOOD + "\thistory: true\n", "line 7: expected spaces"),
        (GOOD + "lake: {location: 's3://b/p'}\n", "line 7: lake: expected a catalog"),
        (GOOD + "lake: {location: 'ftp://b'}\n", "expected a folder or s3://bucket/prefix"),
        (GOOD.replace("    source: db\n", ""), "line 4: onboardings.shop.source: expected this key"),
        (GOOD + "api: {listen: 8470}\n", "line 7: api.listen: expected HOST:PORT"),
        (GOOD + "alerts: {to: 'nosuch://hunter22'}\n", "line 7: alerts.to: expected an Apprise URL"),
        ("- a\n", "line 1: expected indented key: value lines"),
        ("a: " + "[" * 10_000, "nested at most 20 deep"),
        ("a: &a [*a]", "nested at most 20 deep"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)), "at most 200,000"),
        ("#" * 2**21, "is over 1 MB"),
        (GOOD.encode() + "# é".encode("latin-1"), "line 7: expected plain text: save the file as UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_is_explained_without_quoting_a_password(load, text, expected):
    with pytest.raises(LakehouseError) as raised:
        load(text)
    assert expected in str(raised.value)
    assert "hunter22" not in str(raised.value)


@pytest.mark.parametrize(
    "content",
    [
        GOOD.replace("\n", "\r\n"),
        GOOD.encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        "---\nlake:\n  # location: x\n" + GOOD + "    exclude:\n",
        GOOD.replace('["public.%"]', "public.%"),
        GOOD.replace("source: db", "<<: {source: db, include: [x.y]}"),
    ],
)
def test_a_file_as_people_save_it_means_the_same(load, content):
    assert load(content) == load(GOOD)


def test_words_that_yaml_would_take_for_other_things_stay_text(load):
    project = load(GOOD + "    description: no\n    datasets: {a.b: {key: [on, 010, 1e3]}}\n    history: no\n")
    settings = project.onboardings[0].settings
    assert (settings.description, settings.datasets["a.b"].key, settings.history) == ("no", ("on", "010", "1e3"), False)


def test_a_variable_is_text_and_in_a_password_may_hold_anything(load, monkeypatch):
    monkeypatch.setenv("ODD", "a@b/c: [d]\n")
    [shop] = load(GOOD.replace("hunter22", "${ODD}") + "    description: ${ODD}$${KEPT}\n").onboardings
    assert shop.url == "postgresql://app:a%40b%2Fc%3A%20%5Bd%5D%0A@localhost/shop"
    assert shop.settings.description == "a@b/c: [d]\n${KEPT}"


def test_relative_paths_start_from_the_files_folder(load, tmp_path):
    project = load(GOOD.replace("postgresql://app:hunter22@localhost/shop", "sqlite:///my.db"))
    assert (project.lake.location, project.onboardings[0].url) == (f"{tmp_path}/lake", f"sqlite:///{tmp_path}/my.db")


@pytest.mark.parametrize(
    ("url", "written"),
    [
        ("postgresql://u:p@ss/w@h:1/Shop-1", "postgresql://u:${SHOP_1_PASSWORD}@h:1/Shop-1"),
        ("postgresql://h/a?password=pw&sslmode=require", "postgresql://h/a?password=${A_PASSWORD}&sslmode=require"),
        ("postgresql://u:${MINE}@h/a", "postgresql://u:${MINE}@h/a"),
        ("postgresql://h:5432/a?user=me@corp", "postgresql://h:5432/a?user=me@corp"),
        ("postgresql://u@h:5432", "postgresql://u@h:5432"),
        ("kafka://a:1,b:2?registry=http://r:3", "kafka://a:1,b:2?registry=http://r:3"),
        ("kafka://a:1?registry=http%3A%2F%2Fk%3As%40r", "kafka://a:1?registry=http://k:${SOURCE_PASSWORD}@r"),
        (
            "kafka://u:p@a:1?registry=https://k:s@r&sasl=plain",
            "kafka://u:${SOURCE_PASSWORD}@a:1?registry=https://k:${SOURCE_PASSWORD2}@r&sasl=plain",
        ),
    ],
)
def test_init_keeps_passwords_out_of_the_file(url, written):
    assert f'"{written}"' in starter_for(url)[0]
