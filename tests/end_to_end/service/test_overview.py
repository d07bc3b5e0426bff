"""The overview says only what is so, in a real browser."""

import re
import socket
import time

import yaml
from playwright.sync_api import expect

from lakehouse.demo.postgres import free_port
from lakehouse.status.store import StatusStore
from tests.support.servers import wait_until


def figure(page, label):
    return page.locator(".figure").filter(has_text=label)


def assert_is_not_green(page):
    expect(figure(page, "Following")).to_be_visible()
    expect(figure(page, "Following")).not_to_have_class(re.compile("good"), timeout=20_000)
    expect(figure(page, "Following")).not_to_contain_text("nothing needs attention")


def test_a_wait_for_an_open_transaction_is_a_problem_at_the_start_and_later(pipeline, page):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY)")
    with pipeline.db.connect(autocommit=False) as holder:
        holder.execute("SELECT txid_current()")
        pipeline.start("run")
        page.goto(wait_until(lambda: re.search(r"Dashboard: (\S+)", pipeline.log))[1])
        expect(page.get_by_role("alert")).to_contain_text(f"pid {holder.info.backend_pid}", timeout=30_000)
        holder.commit()
        expect(figure(page, "Following")).to_contain_text("1 of 1nothing needs attention")
        holder.execute("INSERT INTO t VALUES (1)")
        pipeline.project.onboardings[0].zone().request("public.t", "a test")
        expect(page.get_by_role("alert")).to_contain_text("The load of public.t is waiting for open transactions")
        assert_is_not_green(page)
    expect(figure(page, "Following")).to_have_class(re.compile("good"))


def test_a_daemon_that_is_starting_shows_no_zeros_and_no_green(pipeline, page):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY)")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        pipeline.url = f"postgresql://127.0.0.1:{silent.getsockname()[1]}/d?connect_timeout=200"
        pipeline.configure()
        pipeline.start("run")
        page.goto(wait_until(lambda: re.search(r"Dashboard: (\S+)", pipeline.log))[1])
        assert_is_not_green(page)
        expect(page.locator(".figure strong")).to_have_text(["unknown"] * 4, timeout=20_000)


def test_a_dropped_table_needs_attention_until_it_is_dismissed(t, page):
    t.db("DROP TABLE t")
    t.sync()
    with t.served() as api:
        page.goto(api.link)
        assert_is_not_green(page)
        expect(page.get_by_role("alert")).to_contain_text("The source no longer has it")
        page.get_by_role("button", name="Dismiss").click()
        expect(figure(page, "Following")).to_contain_text("nothing needs attention")


def test_the_log_of_a_source_that_cannot_be_asked_is_unknown(t, page):
    t.url = f"postgresql://127.0.0.1:{free_port()}/nowhere"
    t.configure()
    with t.served() as api:
        page.goto(api.link)
        expect(figure(page, "Log kept").locator("strong")).to_have_text("unknown", timeout=20_000)
        expect(page.locator("[data-task=shop_landing]")).to_contain_text("an unknown amount unread")


def test_a_removed_onboarding_and_a_table_that_left_cdc_are_shown_with_their_figures(t, page):
    t.db("ALTER TABLE t DROP CONSTRAINT t_pkey")
    t.db("CREATE TABLE u(id int PRIMARY KEY)")
    t.others["old"] = t.url, {"tables": ["public.u"]}
    t.configure()
    t.sync()
    t.others.clear()
    t.configure()
    with t.served() as api:
        page.goto(api.link)
        assert_is_not_green(page)
        expect(page.get_by_role("alert")).to_contain_text(["lakehouse teardown old", "It has left CDC"])
        expect(figure(page, "Log kept")).to_contain_text(re.compile(r"[1-9].*Bsome for unused slots"))
        for place in ("tbody tr", "[data-task=shop_reload_storage]", ".legend >> nth=0", ".figure >> nth=1"):
            expect(page.locator(place)).to_contain_text(re.compile(r"rows (up to )?[\d.]+ s old"))
        t.file.write_text(yaml.safe_dump({"lake": t.lake}))
        expect(page.get_by_role("alert")).to_contain_text(["How much log it keeps is unknown"])


def test_the_present_rate_and_lag_do_not_depend_on_the_charts_range(t, page):
    with t.served() as api:
        wait_until(lambda: api.get("samples"))
        now, store = time.time(), StatusStore(t.project.status_store)
        past = [now - seconds for seconds in (*range(20, 1500, 10), 80_000, 160_000)]
        store.add_samples([{"time": at, "onboarding": "shop", "lag": 7200, "rows_per_second": 5000} for at in past])
        page.goto(api.link)
        for length in ("2 d", "3 h", "15 min"):
            page.get_by_role("button", name=length).click()
            expect(page.get_by_role("button", name=length)).to_have_attribute("aria-pressed", "true")
            expect(figure(page, "Rows a second").locator("strong")).to_have_text("0", timeout=10_000)
            expect(page.locator(".legend b")).to_have_text([re.compile(r"^[\d.]+ s$"), "0"], timeout=10_000)
