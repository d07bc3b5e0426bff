"""The dashboard, in a real browser."""

import json
import re

from playwright.sync_api import expect

from tests.support.servers import wait_until


def test_pagila_is_onboarded_followed_broken_and_resumed(pipeline, page):
    db = pipeline.db
    db.load_pagila()
    role, url = db.role("REPLICATION")
    password = url.split(":")[2].partition("@")[0]
    db(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
    db("CREATE PUBLICATION theirs FOR ALL TABLES WITH (publish_via_partition_root = true)")
    pipeline.file.write_text("# Kept.\n")

    def click(name):
        page.get_by_role("button", name=name, exact=True).click()

    with pipeline.served() as api:
        page.goto(api.link)
        page.get_by_role("link", name="Onboard a database").click()
        assert "token" not in page.url
        page.get_by_label("Name").fill("pagila")
        page.get_by_label("Description").fill("Films and rentals")
        click("Next")
        page.get_by_label("URL").fill(url.replace(f":{password}", ""))
        click("Test connection")
        expect(page.get_by_role("alert")).to_contain_text("password authentication failed")
        page.get_by_label("Password").fill(password)
        click("Test connection")
        expect(page.get_by_text("Connected: 23 tables and views")).to_be_visible()
        click("Next")
        page.get_by_label("Pattern").press_sequentially("public.%")
        click("Include")
        page.get_by_label("Pattern").press_sequentially("%.sales%")
        expect(page.locator("#matches")).to_contain_text("2 match, and 23 selected")
        click("Exclude")
        expect(page.locator("#matches")).to_contain_text("23 match, and 21 selected")
        page.get_by_label("public.rental_by_category").uncheck()
        expect(page.locator("#matches")).to_contain_text("20 selected")
        click("Next")
        expect(page.get_by_label("Keep history")).to_be_checked()
        click("Next")
        page.get_by_label("landing task", exact=True).fill("capture")
        click("Finish")
        expect(page.get_by_role("alert")).to_contain_text("CREATE PUBLICATION")
        click("Back")
        page.get_by_label("Publication").fill("theirs")
        click("Next")
        click("Finish")
        expect(page.get_by_text("export PAGILA_DB_PASSWORD")).to_be_visible()
        written = pipeline.file.read_text()
        assert (written.startswith("# Kept.\n"), password in written) == (True, False)

        page.get_by_role("link", name="Watch it").click()
        expect(page.get_by_text("20 of 20")).to_be_visible()
        expect(page.locator("[data-task=capture]")).to_contain_text("running")
        page.get_by_label("Search datasets").fill("langu")
        expect(page.locator("tbody tr")).to_have_count(1)
        page.get_by_role("link", name="public.language").last.click()
        db("UPDATE language SET name = 'Elvish' WHERE language_id = 1")
        expect(page.get_by_role("cell", name="Elvish")).to_be_visible()
        click("1")
        expect(page.locator("table.data").last.locator("tbody tr")).to_have_text(
            [re.compile("updated.*Elvish"), re.compile("loaded.*English")]
        )

        db(f"REVOKE SELECT ON language FROM {role}")
        click("Reload")
        expect(page.locator(".remedy")).to_contain_text(f'GRANT SELECT ON "public"."language" TO "{role}";')
        db(f"GRANT SELECT ON language TO {role}")
        click("Resume")
        expect(page.locator(".title .badge")).to_have_text("current")
        expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_role("alert")).to_contain_text("The daemon is not answering.")


def test_names_values_and_errors_stay_text_and_rows_need_the_token(pipeline, page):
    markup = "<img src=x onerror=alert(1)>"
    pipeline.db(f'CREATE TABLE "{markup}"("{markup}" text PRIMARY KEY); INSERT INTO "{markup}" VALUES (\'{markup}\')')
    pipeline.db(f'CREATE MATERIALIZED VIEW "{markup}2" AS SELECT 1 WITH NO DATA')
    pipeline.configure(description=markup)
    with pipeline.served() as api:
        page.goto(api.url)
        expect(page.get_by_role("alert")).to_contain_text(f'"{markup}2" is not populated')
        expect(page.get_by_role("button", name="Resume")).to_be_disabled()
        page.get_by_role("link", name=f'public."{markup}"', exact=True).last.click()
        page.get_by_label("Token").fill(api.token)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("table.data td").last).to_have_text(markup)
        assert page.locator("main img").count() == 0


def test_the_list_holds_one_page_of_many_datasets_and_searches_them_all(pipeline, page):
    """One real dataset's status is repeated, since loading so many takes minutes."""
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY)")
    pipeline.sync()
    with pipeline.served() as api:
        [real] = wait_until(lambda: page.request.get(f"{api.url.rstrip('/')}/api/v1/datasets").json())
        many = [real | {"name": f"public.many_{n:04}", "table": f"shop_public.many_{n:04}"} for n in range(2000)]
        page.route("**/api/v1/datasets", lambda route: route.fulfill(json=many))
        page.goto(api.url)
        listed = page.get_by_role("row").filter(has_text="public.many_")
        expect(listed).to_have_count(50)
        page.get_by_label("Search datasets").fill("many_1999")
        expect(listed).to_have_count(1)


def test_a_pipe_is_drawn_previewed_run_and_found_in_the_catalog(pipeline, page):
    (pipeline.folder / "in.csv").write_text("card,<b>note\n7894561234,<img src=x onerror=alert(1)>\n,none\n")
    steps = [{"sql": "FROM cards"}, {"privacy": {"card": {"method": "mask", "keep_last": 4}}}]
    steps += [{"validate": {"column": "card", "not_null": True}}]
    pipe = {"sources": {"cards": {"file": "in.csv"}}, "steps": steps, "invalid": {"table": "out.bad"}}
    pipeline.file.write_text(
        json.dumps({"pipes": {"curate": pipe | {"target": {"file": "cards.csv", "tags": "daily"}}}})
    )
    with pipeline.served() as api:
        page.goto(api.link)
        page.get_by_role("link", name="curate").click()
        expect(page.locator(".graph .node")).to_have_count(6)
        expect(page.locator(".graph .edge")).to_have_count(5)
        page.locator("[data-node=cards]").click()
        expect(page.locator("table.data td").first).to_have_text("******1234")
        expect(page.locator("table.data")).to_contain_text("<img src=x")
        page.get_by_role("button", name="Run now").click()
        expect(page.locator(".title .badge")).to_have_text("done")
        expect(page.get_by_role("row", name="rule_1")).to_contain_text("card: not_null1")
        page.get_by_role("link", name="Catalog").click()
        expect(page.get_by_role("heading", name="2 resources")).to_be_visible()
        page.get_by_label("Search the catalog").fill("daily")
        expect(page.locator("tbody tr")).to_have_count(1)
        expect(page.locator("tbody tr")).to_contain_text("cards.csv")
