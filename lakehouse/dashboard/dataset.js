// One dataset: its state, schema and events, some rows, and the history of one key.

import { get, isSignedIn } from "./api.js";
import { h } from "./dom.js";
import { bytes, count, duration, method, moment, plural } from "./format.js";
import { progress } from "./list.js";
import { action, card, empty, figure, problem, redraw, signInForm, table, timeline, toneOf } from "./parts.js";

const VERBS = { L: "loaded", I: "inserted", U: "updated", D: "deleted", i: "found", u: "found changed", d: "found gone" };

export function datasetPage(name) {
  const path = `datasets/${encodeURIComponent(name)}`;
  let dataset, sample, history, rowsAsOf, chosenKey;
  let typedKey = "";
  const attempt = (request) => get(request).catch((error) => ({ error }));

  async function showHistory(key) {
    chosenKey = typedKey = key;
    const found = await attempt(`${path}/history?key=${encodeURIComponent(key)}`);
    if (key === chosenKey) history = found;
    redraw();
  }

  async function load() {
    dataset = await get(path);
    // Rows are read again only when they have changed, and then not at every poll.
    const version = [dataset.loaded, dataset.inserts, dataset.updates, dataset.deletes, dataset.columns.length].join();
    if (!isSignedIn() || (rowsAsOf && (rowsAsOf.version === version || Date.now() - rowsAsOf.time < 4000))) return;
    rowsAsOf = { version, time: Date.now() };
    attempt(`${path}/rows`).then((found) => ((sample = found), redraw()));
  }

  function rowsCard() {
    if (!isSignedIn()) return card("Rows", null, signInForm("Rows need the token."));
    const link = (key) => h("button.link", { onclick: () => showHistory(key), disabled: !dataset.history, title: "Show its history" }, key);
    return card("Sample rows", null, rowTable(sample, ["Key"], (row) => [link(row.hdr__key)], "The table is empty."));
  }

  function historyCard() {
    const onsubmit = (event) => (event.preventDefault(), showHistory(typedKey));
    const placeholder = dataset.columns.filter((column) => column.is_key).map((column) => column.name).join("|") || "hdr__key";
    const input = h("input", { id: "key", "aria-label": "Key", placeholder, value: typedKey, oninput: (event) => (typedKey = event.target.value) });
    const lead = (row) => [row.hdr__from_timestamp, VERBS[row.hdr__operation]];
    return card(
      "History of one key",
      h("form.row", { onsubmit }, input, h("button", "Show history")),
      chosenKey == null ? empty("Type a key, or choose one from the rows above.") : rowTable(history, ["From", "Was"], lead, "No row has had this key.", true),
    );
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
      h("div.stack", faults(dataset, path)),
      h("div.figures", figures(dataset)),
      h("div.pair", card("Schema", null, h("div.tall", table(["Column", "At the source", "In Iceberg"], columns))), card("Events", null, h("div.tall", timeline(dataset.events)))),
      dataset.validation.length > 0 && card("Validation", null, table(["Rule", "Test", "#Versions that failed"], dataset.validation.map((each) => [each.rule, each.test, each.failed == null ? "it does not fit the columns" : count(each.failed)]))),
      rowsCard(),
      dataset.history && isSignedIn() && historyCard(),
    ];
  }

  return { load, view };
}

function faults(dataset, path) {
  return [
    dataset.error && problem(null, dataset.error, action("Resume", `${path}/resume`, "primary"), toneOf(dataset.state)),
    dataset.upkeep_error && problem("Upkeep", dataset.upkeep_error, null, "warn"),
    dataset.waiting_for && problem(null, { cause: `Its load is waiting for ${dataset.waiting_for}.` }, null, "warn"),
  ];
}

function figures(dataset) {
  const verified = dataset.last_verification;
  const changes = `${count(dataset.inserts)} in, ${count(dataset.updates)} updated, ${count(dataset.deletes)} out`;
  return [
    figure("Updated to", moment(dataset.updated_to), `lag ${duration(dataset.lag_seconds)}`),
    figure("Rows", count(dataset.rows), changes),
    figure("Waiting", plural(dataset.files_waiting, "file"), `${bytes(dataset.lag_bytes)} behind`),
    figure("Last verified", verified?.result ?? "never", verified && moment(verified.time), verified ? toneOf(verified.result) : ""),
  ];
}

/** The source's columns after some leading ones. With `compare`, a value that differs from the next row's stands out. */
function rowTable(answer, leading, lead, none, compare = false) {
  if (!answer) return empty("Reading …");
  if (answer.error) return empty(`${answer.error.cause} ${answer.error.remedy}`);
  if (!answer.rows.length) return empty(none);
  const shown = answer.columns.flatMap((column, at) => (column.startsWith("hdr__") ? [] : [at]));
  const body = answer.rows.map((row, index) => {
    const named = Object.fromEntries(answer.columns.map((column, at) => [column, row[at]]));
    const before = compare && "Uu".includes(named.hdr__operation) && answer.rows[index + 1];
    const cell = (at) => h(`td.${before && before[at] !== row[at] ? "changed" : ""}`, { title: row[at] }, row[at] ?? h("span.note", "NULL"));
    return h("tr", lead(named).map((content) => h("td", content)), shown.map(cell));
  });
  const head = [...leading, ...shown.map((at) => answer.columns[at])].map((title) => h("th", title));
  return h("div.scroll.tall", h("table.data", h("thead", h("tr", head)), h("tbody", body)));
}
