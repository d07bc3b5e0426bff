// The first page: what is wrong, how fresh everything is, and the flows.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { flow } from "./flow.js";
import { brief, bytes, count, duration, plural } from "./format.js";
import { list } from "./list.js";
import { action, card, figure, linkTo, problem, refresh } from "./parts.js";
import { pipeLink, pipeList } from "./pipes.js";

const RANGES = { "15 min": 900, "3 h": 10800, "2 d": 172800 };
let problemsShown = 5;
let seconds = 900;

export function overviewPage() {
  let data;
  return {
    async load() {
      const paths = ["overview", "tasks", "mirrors", "datasets", "pipes", `samples?seconds=${seconds}`];
      const [overview, tasks, mirrors, datasets, pipes, samples] = await Promise.all(paths.map(get));
      data = { overview, tasks, mirrors, datasets, pipes, samples };
    },
    view: () => data && view(data),
  };
}

function view({ overview, tasks, mirrors, datasets, pipes, samples }) {
  const faults = problems(overview, tasks, mirrors, datasets).concat(pipes.filter((each) => each.last_run?.error).map((each) => problem(pipeLink(each.name), each.last_run.error)));
  const of = (onboarding, items) => items.filter((each) => each.onboarding === onboarding.name);
  if (!overview.onboardings.length) return [faults, pipes.length ? pipeList(pipes) : welcome()];
  const more = h("button.quiet", { onclick: () => ((problemsShown += 50), refresh()) }, `Show more of ${count(faults.length)} problems`);
  const ranges = Object.entries(RANGES).map(([label, length]) =>
    h("button", { "aria-pressed": String(length === seconds), onclick: () => ((seconds = length), refresh()) }, label),
  );
  return [
    h("div.figures", figures([...tasks, ...mirrors], datasets, samples, faults.length)),
    h("div.stack", faults.slice(0, problemsShown), faults.length > problemsShown && more),
    h("div.stack", overview.onboardings.map((each) => flow(each, of(each, tasks), of(each, mirrors), overview.own_tasks))),
    h(
      "div.pair",
      card("Lag", null, chart(samples, "lag", { seconds, format: duration, least: 10 })),
      card("Rows stored a second", h("div.choices", ranges), chart(samples, "rows_per_second", { seconds, format: brief, least: 10 })),
    ),
    list(datasets),
  ];
}

function figures(tasks, datasets, samples, faults) {
  const sum = (items, key) => items.reduce((total, item) => total + (item[key] ?? 0), 0);
  const ailing = datasets.filter((each) => ["error", "suspended", "stale"].includes(each.state) || each.last_verification?.has_failed).length;
  const fresh = datasets.filter((each) => ["current", "storing"].includes(each.state) && !each.last_verification?.has_failed).length;
  const halted = tasks.filter((task) => task.state !== "running").length;
  const slowest = datasets.reduce((a, b) => ((b.lag_seconds ?? -1) > (a?.lag_seconds ?? -1) ? b : a), null);
  const latest = new Map(samples.filter((each) => each.time > Date.now() / 1000 - 30).map((each) => [each.onboarding, each]));
  const health = ailing ? `${plural(ailing, "dataset")} to look at` : halted ? `${plural(halted, "task")} not running` : faults ? plural(faults, "problem") : "nothing needs attention";
  return [
    figure("Following", `${count(fresh)} of ${count(datasets.length)}`, health, ailing || halted || faults ? "bad" : "good"),
    figure("Greatest lag", duration(slowest?.lag_seconds), slowest?.name),
    figure("Rows a second", brief(sum([...latest.values()], "rows_per_second")), `${brief(sum(datasets, "rows"))} rows in the lake`),
    figure("Log kept at sources", bytes(sum(tasks, "retained_log_bytes")), "until it has landed"),
  ];
}

function problems(overview, tasks, mirrors, datasets) {
  const storeFault = overview.status_store_error && { cause: overview.status_store_error, remedy: "No data depends on it." };
  return [
    overview.project_error && problem("The edited project file is not in use", overview.project_error, null, "warn"),
    ...overview.onboardings.map((each) => each.error && problem(each.name, each.error)),
    ...[...tasks, ...mirrors].map((task) => task.error && problem(task.name, task.error)),
    ...mirrors.flatMap((mirror) => Object.entries(mirror.dataset_errors).map(([name, fault]) => problem(`${name} in ${mirror.name}`, fault))),
    ...datasets.map(
      (each) => each.error && problem(linkTo(each), each.error, action("Resume", `datasets/${each.table}/resume`), each.state === "error" ? "bad" : "warn"),
    ),
    ...datasets.map((each) => {
      if (!each.last_verification?.has_failed) return null;
      const fault = { cause: "It differed from the source when it was last verified.", remedy: "Reload it, then verify it again." };
      return problem(linkTo(each), fault, action("Reload", `datasets/${each.table}/reload`));
    }),
    storeFault && problem("The status store cannot be used", storeFault, null, "warn"),
  ].filter(Boolean);
}

function welcome() {
  return h(
    "section.card.welcome",
    h("img", { src: "static/icon.svg", alt: "", width: 56 }),
    h("h1", "Follow your first database"),
    h("p.note", "Choose its tables, and each becomes an Iceberg table that stays equal to it, with history."),
    h("a.button.primary", { href: "#/new" }, "Onboard a database"),
  );
}
