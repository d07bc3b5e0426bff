// An onboarding as a flow: its source, then a landing and a storage task for each method, and its mirrors.

import { h } from "./dom.js";
import { brief, bytes, duration, lag, moment, plural } from "./format.js";
import { action, badge, empty, toneOf } from "./parts.js";

const amount = (size) => (size == null ? "an unknown amount" : bytes(size));

export function flow(onboarding, tasks, mirrors, ownTasks, isStarting) {
  const later = onboarding.later_matches;
  const head = h(
    "div.card-head",
    h("div", h("h2", onboarding.name), onboarding.description ? h("p.note", onboarding.description) : null, cost(onboarding.rates)),
    h(
      "div.tools",
      later.length > 0 && h("span.note", { title: later.join(", ") }, `${plural(later.length, "new table")} to add`),
      action("Prepare", `onboardings/${onboarding.name}/prepare`, "quiet"),
    ),
  );
  if (!tasks.length) return h("section.card", head, empty(whyEmpty(onboarding, isStarting)));
  const landings = tasks.filter((task) => task.kind.endsWith("landing"));
  const lanes = landings.map((landing) => {
    const storage = tasks.find((task) => task.method === landing.method && task !== landing);
    const carries = landing.method === "cdc" ? "change log" : "reloads";
    return h(
      "div.lane",
      pipe(landing, `${carries} · ${landing.datasets}`),
      stage("Landing", landing, ownTasks, landingNote(landing)),
      pipe(storage, `${plural(storage.files_waiting, "file")} waiting`),
      stage("Storage", storage, ownTasks, `${brief(storage.rows)} rows · lag ${lag(storage)}${pace(storage)}`),
    );
  });
  const keeper = landings.find((task) => task.keeps_log);
  const source = h(
    "div.stage.source",
    h("span.label", "Source"),
    h("strong", onboarding.source),
    h("span.note", onboarding.source_kind),
    keeper && h("span.note", `keeps ${amount(keeper.retained_log_bytes)} of log`),
  );
  const lake = h("div.stage.source", h("span.label", "Lake"), h("strong", onboarding.name), h("span.note", "read in place"));
  const mirrored = mirrors.length > 0 && h("div.flow", lake, h("div.lanes", mirrors.map((each) => mirrorLane(each, ownTasks))));
  return h("section.card", head, h("div.flow", source, h("div.lanes", lanes)), mirrored);
}

function cost(rates) {
  if (!rates) return null;
  const counts = [[rates.requests_per_second, "S3 requests"], [rates.files_per_second, "files"]].filter(([rate]) => rate);
  const parts = [...counts.map(([rate, what]) => `${brief(rate)} ${what}`), `${bytes(rates.bytes_per_second)} written`];
  return h("p.note", { title: "Averaged over the last five minutes" }, `${parts.join(" and ")} a second`);
}

function pace({ state, commit_interval_seconds: seconds }) {
  return seconds && state !== "stopped" ? ` · commits every ${seconds < 10 ? seconds : Math.round(seconds)} s` : "";
}

function whyEmpty(onboarding, isStarting) {
  if (onboarding.error) return "Its tasks and datasets are unknown.";
  return onboarding.is_prepared && !isStarting ? "It has no datasets." : "Preparing …";
}

function mirrorLane(mirror, ownTasks) {
  return h(
    "div.lane",
    pipe(mirror, plural(mirror.datasets, "dataset")),
    stage("Mirror", mirror, ownTasks, `lag ${lag(mirror)}`),
    pipe(mirror, `every ${duration(mirror.interval_seconds)}`),
    h("div.stage", h("span.label", "Snowflake"), h("strong", mirror.database), h("span.note", `updated to ${moment(mirror.updated_to)}`)),
  );
}

function landingNote(task) {
  if (task.waiting_for) return `waiting for ${task.waiting_for}`;
  return task.method === "cdc" ? `${amount(task.unread_bytes)} unread · lag ${lag(task)}` : `last landed ${moment(task.last_record_at)}`;
}

function pipe(task, text) {
  return h(`div.pipe.${toneOf(task.state)}`, h("span", text));
}

function stage(role, task, ownTasks, note) {
  const verb = task.state === "stopped" ? "Start" : "Stop";
  return h(
    `div.stage.${toneOf(task.state)}`,
    { "data-task": task.name },
    h("div.row", h("span.label", role), badge(task.state)),
    h("strong", task.name),
    h(
      "div.row",
      h("span.note", note),
      ownTasks.includes(task.name) && action(verb, `tasks/${task.name}/${verb.toLowerCase()}`, "link"),
    ),
  );
}
