// What has happened: events, and each run of a task.

import { get } from "./api.js";
import { h } from "./dom.js";
import { moment } from "./format.js";
import { card, table, timeline } from "./parts.js";

export function activityPage() {
  let events, runs;
  const subject = (event) => h("b", `${event.dataset ?? event.onboarding} `);
  const row = (run) => [run.task, run.host, moment(run.time), run.ended ? moment(run.ended) : "–", run.error ?? ""];
  return {
    async load() {
      [events, runs] = await Promise.all([get("events?limit=200"), get("runs?limit=40")]);
    },
    view: () => events && [card("Events", null, timeline(events, subject)), card("Runs", null, table(["Task", "Host~", "Started", "Ended", "Error~"], runs.map(row)))],
  };
}
