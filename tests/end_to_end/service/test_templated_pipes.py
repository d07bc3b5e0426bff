"""However a template's instances are run, each one's outcome is in the status."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.servers import wait_until

TEMPLATE = """
parameters: {supplier: text, sample: layout}
pipe:
  sources: {list: {file: "{{sample.file}}"}}
  target: {table: "out.{{supplier}}"}
"""


@pytest.fixture
def prices(t):
    (t.folder / "list.yaml").write_text(TEMPLATE)
    (t.folder / "a.csv").write_text("id\n1\n")
    (t.folder / "suppliers.csv").write_text("supplier,sample\nbad,missing.csv\ngood,a.csv\n")
    t.sections["pipes"] = {"prices": {"template": "list.yaml", "for_each": {"file": "suppliers.csv"}}}
    t.configure()
    return t


def states(api):
    return {each["name"]: each["state"] for each in api.get("pipes")}


def test_run_now_shows_every_instance_and_why_one_could_not_be_made(prices, page):
    with prices.served() as api:
        page.goto(api.link)
        page.goto(f"{api.url}/#/pipes/prices")
        page.get_by_role("button", name="Run now").click()
        wait_until(lambda: "The pipe is done" in prices.log)
        assert "prices_good" in states(api)
        expect(page.get_by_role("row").filter(has=page.get_by_role("link", name="prices_good"))).to_contain_text("done")
        expect(page.get_by_role("alert").filter(has_text="prices_bad")).to_contain_text("missing.csv")
        expect(page.get_by_text("It has not run yet")).to_have_count(0)
        assert prices.rows("out.good") == [(1,)]
        assert 'lakehouse_pipe_failed{pipe="prices_bad"} 1' in api.call("GET", "/metrics").text

        (prices.folder / "missing.csv").write_text("id\n2\n")
        page.get_by_role("link", name="prices_bad").click()
        expect(page.get_by_role("heading", name="prices_bad", level=1)).to_be_visible()
        page.get_by_role("button", name="Run now").click()
        wait_until(lambda: states(api) == {"prices_bad": "done", "prices_good": "done"})
        expect(page.get_by_role("alert")).to_have_count(0)

        (prices.folder / "suppliers.csv").unlink()
        refused = api.call("POST", "/api/v1/pipes/prices/run", signed=True)
        assert (refused.ok, "suppliers.csv" in json.dumps(refused.json())) == (False, True)
        wait_until(lambda: states(api) == {"prices": "failed", "prices_bad": "done", "prices_good": "done"})
