"""A dataset's page, and signing in, in a real browser."""

import re
from pathlib import Path

import psutil
import psycopg
import pytest
from playwright.sync_api import expect

from tests.support.database import Database
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


@pytest.fixture(scope="module")
def shop(postgres, tmp_path_factory):
    """One daemon for the tests that leave it as it is. Each has a table of its own."""
    with Database(postgres) as db, Pipeline(db, tmp_path_factory.mktemp("shop")) as pipeline:
        db(f"""
            CREATE TABLE pair(a int, b int, v text, PRIMARY KEY (b, a));
            INSERT INTO pair VALUES (1, 2, 'a is 1'), (2, 1, 'a is 2');
            CREATE TABLE typed(n int, yes boolean, id uuid, at timestamptz, price numeric(4,2), code char(3), s text,
                               v text, PRIMARY KEY (n, yes, id, at, price, code, s));
            INSERT INTO typed VALUES (5, true, '{UUID}', '2026-01-02 03:04Z', 1.5, 'x', 'a|\\', 'found');
            CREATE TABLE long(id int PRIMARY KEY, v text, n numeric(4,2));
            INSERT INTO long VALUES (1, repeat('é', 600) || 'old', NULL);
            CREATE TABLE busy(id int PRIMARY KEY, v text);
            INSERT INTO busy VALUES (1, 'version 0'), (2, 'other');
            CREATE TABLE retyped(id numeric PRIMARY KEY, amount numeric(10,2));
            INSERT INTO retyped VALUES (1.50, 10.25), (15, 0);
            CREATE TABLE live(id int PRIMARY KEY, v text);
            INSERT INTO live SELECT g, 'first' FROM generate_series(1, 30) g
        """)
        pipeline.sync()
        db("UPDATE long SET v = repeat('é', 600) || 'new', n = 'NaN'")
        db("ALTER TABLE retyped ALTER amount TYPE int")
        db(";".join(f"UPDATE busy SET v = 'version {n}' WHERE id = 1" for n in range(1, 121)))
        pipeline.sync()
        with pipeline.served() as pipeline.api:
            yield pipeline


def visit(page, api, table):
    page.goto(api.link)
    expect(page.get_by_role("link", name="Overview")).to_be_visible()
    page.goto(f"{api.url}/#/datasets/shop_public.{table}")
    return card(page, "History of one key")


def card(page, title):
    return page.locator("section.card", has=page.get_by_role("heading", name=title))


def look_up(history, *values):
    """Types into the fields from the left, or into the only one as its placeholder would have them joined."""
    fields = history.get_by_role("textbox")
    expect(fields.first).to_be_visible()
    for at, value in enumerate(values if fields.count() > 1 else ["|".join(values)]):
        fields.nth(at).fill(value)
    history.get_by_role("button", name="Show history").click()


def test_each_column_of_a_key_has_a_field_under_its_own_name(shop, page):
    history = visit(page, shop.api, "pair")
    expect(history.get_by_role("textbox")).to_have_count(2, timeout=20_000)
    history.get_by_label("a", exact=True).fill("1")
    history.get_by_label("b", exact=True).fill("2")
    history.get_by_role("button", name="Show history").click()
    expect(history).to_contain_text("a is 1")
    page.get_by_role("button", name="1|2", exact=True).click()
    expect(history).to_contain_text("a is 2")
    expect(history.get_by_label("a", exact=True)).to_have_value("2")


def test_a_key_is_read_by_its_types_however_it_is_typed(shop, page):
    history = visit(page, shop.api, "typed")
    values = [" 5", "TRUE", UUID.upper(), "2026-01-02T04:04+01:00", "1.5", "x", "a|\\"]
    look_up(history, *values)
    expect(history.locator("td").last).to_have_text("found", timeout=20_000)
    look_up(history, "five", *values[1:])
    expect(history).to_contain_text("n is of the type int")
    look_up(history, "6", *values[1:])
    expect(history.locator(".empty")).to_have_text("No row has had this key.")


def test_a_history_shows_a_change_far_into_a_value_and_one_that_the_type_cannot_hold(shop, page):
    history = visit(page, shop.api, "long")
    look_up(history, "1")
    expect(history.locator("td.changed")).to_have_text(["…ééééénew", "NaN"], timeout=20_000)


def test_a_history_shows_earlier_values_in_a_column_that_changed_type(shop):
    history = shop.api.get("datasets/shop_public.retyped/history", key="1.50")
    assert [name for name in history["columns"] if not name.startswith("hdr__")] == ["id", "amount"]
    assert [row[1] for row in history["rows"]] == ["10", "10.25"]
    assert [each["column"] for each in history["changes"][0]] == ["amount"]


def test_a_key_that_is_a_number_of_any_precision_is_found_by_its_value(shop):
    for typed, keys in {" 1.5": {"1.50"}, "1.500": {"1.50"}, "15.0": {"15"}, "1": set()}.items():
        assert {row[0] for row in shop.api.get("datasets/shop_public.retyped/history", key=typed)["rows"]} == keys


def test_a_long_history_says_that_there_is_more_and_shows_it(shop, page):
    history = visit(page, shop.api, "busy")
    look_up(history, "1")
    expect(history.locator("tbody tr")).to_have_count(100)
    expect(history.locator("td.changed")).to_have_count(100, timeout=20_000)
    expect(history).to_contain_text("This key has older versions too.")
    history.get_by_role("button", name="Older").click()
    expect(history.locator("td:last-child")).to_have_text([f"version {n}" for n in range(20, -1, -1)])
    expect(history.get_by_role("button", name="Older")).to_be_disabled()


def test_the_rows_of_the_last_key_are_not_shown_while_the_next_loads(shop, page):
    history = visit(page, shop.api, "busy")
    look_up(history, "2")
    expect(history).to_contain_text("other")
    held = {}
    page.route(re.compile("/history"), lambda route: held.update(route=route))
    look_up(history, "1")
    expect(history).to_contain_text("Reading …", timeout=20_000)
    expect(history).not_to_contain_text("other")
    held["route"].continue_()
    expect(history).to_contain_text("version 120")


def test_sample_rows_and_an_open_history_follow_the_table(shop, page):
    history = visit(page, shop.api, "live")
    look_up(history, "30")
    expect(history).to_contain_text("first")
    shop.db("UPDATE live SET v = 'second' WHERE id = 30; INSERT INTO live VALUES (31, 'newcomer')")
    expect(history).to_contain_text("second")
    expect(card(page, "Sample rows")).to_contain_text("newcomer")


def test_a_wrong_token_does_not_sign_in(shop, page):
    page.goto(f"{shop.api.url}/#/sign-in")
    page.get_by_label("Token").fill("wrong")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("not this daemon's token", timeout=20_000)
    page.goto(f"{shop.api.url}/#token=wrong")
    expect(page).to_have_url(re.compile("#/sign-in"))
    page.get_by_label("Token").fill(shop.api.token)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("link", name="Sign in")).to_have_count(0)
    page.evaluate("localStorage.setItem('lakehouse-token', 'of an earlier start')")
    expect(page.get_by_role("link", name="Sign in")).to_be_visible()


def test_verify_shows_that_it_is_running_and_never_the_earlier_result(shop, page):
    visit(page, shop.api, "pair")
    verified = page.locator(".figure", has_text="Last verified").locator("strong")
    page.get_by_role("button", name="Verify", exact=True).click()
    expect(verified).to_have_text("equal")
    with shop.db.connect(autocommit=False) as writer:
        writer.execute("UPDATE pair SET v = v")
        page.get_by_role("button", name="Verify", exact=True).click()
        expect(verified).to_have_text("verifying …", timeout=20_000)
        expect(page.get_by_text("0% read from the source")).to_be_visible()
    expect(verified).to_have_text("equal")


def test_verify_says_when_a_stopped_task_or_a_database_that_is_down_leaves_nothing_proved(t, page):
    with t.served() as api:
        visit(page, api, "t")
        verified = page.locator(".figure", has_text="Last verified").locator("strong")
        api.post("tasks/shop_storage/stop")
        wait_until(lambda: "stopped" in {task.state for task in t.status().tasks})
        t.db("INSERT INTO t VALUES (1, 'waiting')")
        page.get_by_role("button", name="Verify", exact=True).click()
        expect(verified).to_have_text(re.compile("unproved|different"))
        assert verified.inner_text() == "unproved"
        expect(page.get_by_text("may only be waiting for it").first).to_be_visible()
        assert not api.get("datasets/shop_public.t")["last_verification"]["has_failed"]

        with psycopg.connect(t.db.server.url(), autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {t.db.name} ALLOW_CONNECTIONS false")
            page.get_by_role("button", name="Verify", exact=True).click()
            expect(verified).to_have_text("error")
            admin.execute(f"ALTER DATABASE {t.db.name} ALLOW_CONNECTIONS true")
        expect(page.locator(".problem", has_text="could not be verified")).to_contain_text(
            "not currently accepting connections"
        )
        wait_until(lambda: t.dataset().last_verification.result == "error")


def test_the_history_of_a_large_value_does_not_hold_every_version_in_memory(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, n int, doc jsonb)")
    pipeline.db("INSERT INTO t VALUES (1, 0, jsonb_build_object('text', repeat('x', 10000000)))")
    pipeline.sync()
    for _ in range(50):
        pipeline.db("UPDATE t SET n = n + 1, doc = jsonb_set(doc, '{version}', to_jsonb(n))")
    pipeline.sync()
    with pipeline.served(fork=False) as api:
        history = api.get("datasets/shop_public.t/history", key="1")
        [daemon] = [each for each in psutil.Process().children() if each.cwd() == str(pipeline.folder)]
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{daemon.pid}/status").read_text())
    assert [row[1] for row in history["rows"]] == [str(n) for n in range(50, -1, -1)]
    assert int(peak[1]) < 1_000_000
