// The list of datasets. Only a page of it is ever in the document, so it stays quick however long it is.

import { h } from "./dom.js";
import { age, count, duration, method, moment, plural } from "./format.js";
import { badge, card, empty, linkTo, redraw, table } from "./parts.js";

const PAGE = 50;
const URGENCY = ["error", "suspended", "stale", "loading", "waiting"];
const ORDERS = {
  "Urgency": (a, b) => urgency(a) - urgency(b),
  "Lag": (a, b) => (b.lag_seconds ?? -1) - (a.lag_seconds ?? -1) || b.age_seconds - a.age_seconds,
  "Rows": (a, b) => b.rows - a.rows,
};
const view = { search: "", order: "Urgency", shown: PAGE };

function urgency(dataset) {
  const rank = URGENCY.indexOf(dataset.state);
  return rank < 0 ? URGENCY.length : rank;
}

export function progress(dataset) {
  if (dataset.load_share) {
    const left = dataset.load_seconds_left == null ? "" : `, ${duration(dataset.load_seconds_left)} left`;
    const done = h("progress", { max: 1, "aria-label": "Share loaded" });
    done.setAttribute("value", dataset.load_share);
    return h("span.row.start", badge(dataset.state), done, h("span.note", `${Math.floor(dataset.load_share * 100)}%${left}`));
  }
  if (dataset.load_rows == null) return [badge(dataset.state), dataset.has_left_cdc && [" ", h("span.badge.warn", "left CDC")]];
  const max = Math.max(dataset.load_estimate ?? 0, dataset.load_rows + 1);
  const bar = h("progress", { max, "aria-label": "Rows loaded" });
  if (dataset.load_estimate) bar.setAttribute("value", dataset.load_rows);
  return h("span.row.start", badge(dataset.state), bar, h("span.note", count(dataset.load_rows)));
}

/** `troubled` has the tables of the datasets that have a problem. */
export function list(datasets, troubled) {
  const words = view.search.toLowerCase().split(/\s+/);
  const found = datasets
    .filter((each) => words.every((word) => `${each.name} ${each.table} ${each.state} ${each.method}`.toLowerCase().includes(word)))
    .sort((a, b) => (view.order === "Urgency" && troubled.has(b.table) - troubled.has(a.table)) || ORDERS[view.order](a, b));
  const change = (changes) => (Object.assign(view, changes), redraw());
  const tools = [
    h("input", {
      id: "search",
      type: "search",
      placeholder: "Search by name or state",
      "aria-label": "Search datasets",
      value: view.search,
      oninput: (event) => change({ search: event.target.value, shown: PAGE }),
    }),
    h(
      "div.choices",
      { "aria-label": "Order" },
      Object.keys(ORDERS).map((order) => h("button", { "aria-pressed": String(order === view.order), onclick: () => change({ order }) }, order)),
    ),
  ];
  const rows = found.slice(0, view.shown).map((each) => [
    linkTo(each),
    each.onboarding,
    progress(each),
    method(each.method),
    moment(each.updated_to),
    [duration(each.lag_seconds), age(each) && h("div.note", age(each))],
    count(each.rows),
    count(each.inserts),
    count(each.updates),
    count(each.deletes),
  ]);
  const headers = ["Dataset", "Onboarding~", "State", "Method~", "Updated to~", "#Lag", "#Rows~", "#Inserts~", "#Updates~", "#Deletes~"];
  const more = h("button.quiet", { onclick: () => change({ shown: view.shown + 4 * PAGE }) }, `Show more of ${count(found.length)}`);
  return card(
    plural(found.length, "dataset"),
    tools,
    rows.length ? table(headers, rows) : empty("No dataset matches."),
    found.length > view.shown && h("div.more", more),
  );
}
