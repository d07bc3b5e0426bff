// One dataset: its state, schema and events, some rows, and the history of one key.

import { get, isSignedIn } from "./api.js";
import { h } from "./dom.js";
import { bytes, count, lag, method, moment, plural } from "./format.js";
import { rowCards } from "./history.js";
import { progress } from "./list.js";
import { action, card, figure, problem, signInForm, table, timeline, toneOf } from "./parts.js";
import { problemCard } from "./problems.js";

export function datasetPage(name) {
  const path = `datasets/${encodeURIComponent(name)}`;
  const rows = rowCards(path);
  let dataset;

  async function load() {
    dataset = await get(path);
    if (isSignedIn()) rows.refresh(dataset);
  }

  function view() {
    if (!dataset) return null;
    const columns = dataset.columns.map((each) => [[each.name, each.is_key && h("span.tag", "key")], h("code", each.source_type), h("code", each.type)]);
    return [
      h(
        "div.title",
        h("div", h("div.row.start", h("h1", dataset.name), progress(dataset)), h("p.note", h("code", dataset.table), ` · ${method(dataset.method)}: ${dataset.reason}`)),
        h("div.tools", action("Verify", `${path}/verify`), action("Reload", `${path}/reload`)),
      ),
      h("div.stack", faults(dataset)),
      h("div.figures", figures(dataset)),
      h("div.pair", card("Schema", null, h("div.tall", table(["Column", "At the source", "In Iceberg"], columns))), card("Events", null, h("div.tall", timeline(dataset.events)))),
      dataset.validation.length > 0 && card("Validation", null, table(["Rule", "Test", "#Versions that failed"], dataset.validation.map((each) => [each.rule, each.test, each.failed == null ? "it does not fit the columns" : count(each.failed)]))),
      isSignedIn() ? rows.view(dataset) : card("Rows", null, signInForm("Rows need the token.")),
    ];
  }

  return { load, view };
}

function faults(dataset) {
  return [
    dataset.problems.map((each) => problemCard(each)),
    dataset.waiting_for && problem(null, { cause: `Its load is waiting for ${dataset.waiting_for}.` }, null, "warn"),
  ];
}

function figures(dataset) {
  const changes = `${count(dataset.inserts)} in, ${count(dataset.updates)} updated, ${count(dataset.deletes)} out`;
  return [
    figure("Updated to", moment(dataset.updated_to), `lag ${lag(dataset)}`),
    figure("Rows", count(dataset.rows), changes),
    figure("Waiting", plural(dataset.files_waiting, "file"), dataset.unread_bytes == null ? "unread log unknown" : `${bytes(dataset.lag_bytes)} behind`),
    verification(dataset),
  ];
}

/** While one runs, the earlier result is not shown: it would pass for this one's. */
function verification({ is_verifying, verify_share: share, last_verification: last }) {
  const doing = share == null || share === 1 ? "comparing it with the source" : `${Math.floor(share * 100)}% read from the source`;
  if (is_verifying) return figure("Last verified", "verifying …", doing, "busy");
  if (!last) return figure("Last verified", "never");
  const note = last.has_failed && last.result !== "different" ? ", and it differed before" : "";
  return figure("Last verified", last.result, moment(last.time) + note, last.has_failed ? "bad" : toneOf(last.result));
}
