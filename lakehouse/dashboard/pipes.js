// The pipes, and one pipe: its graph, a preview at each step, and its runs.

import { get, isSignedIn } from "./api.js";
import { h } from "./dom.js";
import { count, duration, moment } from "./format.js";
import { action, badge, card, empty, problem, redraw, signInForm, table } from "./parts.js";

const [WIDTH, HEIGHT, GAP, STEP] = [176, 70, 44, 86];

export const pipeLink = (name) => h("a.name", { href: `#/pipes/${name}` }, name);
export const pipesPage = (name) => (name ? onePipe(name) : allPipes());

export function pipeList(pipes, title = "Pipes") {
  const row = (pipe) => [pipeLink(pipe.name), badge(pipe.state), pipe.last_run?.error?.cause ?? pipe.summary, moment(pipe.last_run?.started), pipe.schedule ?? "by hand", pipe.next_run ? moment(pipe.next_run) : "–"];
  return card(title, null, pipes.length ? table(["Pipe", "State", "Outcome~", "Last run", "Schedule~", "Next~"], pipes.map(row)) : empty("The project file has no pipes."));
}

function allPipes() {
  let pipes;
  return { load: async () => (pipes = await get("pipes")), view: () => pipes && pipeList(pipes) };
}

function onePipe(name) {
  const path = `pipes/${encodeURIComponent(name)}`;
  let status, instances, runs, graph, drawnAt, chosen, sample;

  async function show(step) {
    [chosen, sample] = [step, null];
    redraw();
    const found = await get(`${path}/preview?step=${encodeURIComponent(step)}`).catch((error) => ({ error }));
    if (step === chosen) sample = found;
    redraw();
  }

  async function load() {
    const [pipes, recent] = await Promise.all([get("pipes"), get(`${path}/runs`)]);
    [status, runs] = [pipes.find((each) => each.name === name), recent];
    instances = pipes.filter((each) => each.instance_of === name);
    // A fault that kept it from being drawn may have been mended by the next run.
    const latest = runs[0]?.started;
    if (!graph || latest !== drawnAt) [graph, drawnAt] = [await get(`${path}/graph`).catch((error) => ({ error })), latest];
  }

  function previewCard() {
    if (!isSignedIn()) return card("Preview", null, signInForm("Rows need the token."));
    if (!chosen) return card("Preview", null, empty("Choose a source or a step above."));
    return card(`Preview of ${chosen}`, h("span.note", sample?.note ?? ""), rows(sample));
  }

  function view() {
    if (!graph) return null;
    const last = instances.length ? null : runs[0];
    const faults = [status, ...instances].map((each) => each?.last_run).filter((run) => run?.error);
    const about = status ?? instances[0];
    const runName = (run) => (run.pipe === name ? run.number : `${run.pipe} ${run.number}`);
    const rules = (last?.rules ?? []).map((each) => [each.rule, each.test, count(each.failed)]);
    const runRow = (run) => [runName(run), badge(run.state), moment(run.started), duration(run.seen - run.started), run.point ? h("span", { title: run.notes.map(sentence).join(" ") }, moment(run.point)) : "–", run.trigger, count(run.rows || run.files), count(run.invalid), count(Object.values(run.removed).reduce((a, b) => a + b, 0))];
    return [
      h("div.title", h("div", h("div.row.start", h("h1", name), status && badge(status.state)), h("p.note", [about?.description, graph.action, about?.schedule].filter(Boolean).join(" · ")), status?.instance_of && h("p.note", "An instance of ", pipeLink(status.instance_of))), h("div.tools", action("Run now", `${path}/run`))),
      h("div.stack", graph.error && !faults.some((run) => run.error.cause === graph.error.cause) && problem(null, graph.error), faults.map((run) => problem(run.pipe === name ? `Run ${run.number}` : run.pipe, run.error))),
      instances.length > 0 && pipeList(instances, "Instances"),
      graph.nodes && card("Steps", null, h("div.scroll", drawing(graph.nodes, chosen, show))),
      graph.nodes && previewCard(),
      rules.length > 0 && card("Validation in the last run", null, table(["Rule", "Test", "#Failed"], rules)),
      last?.notes.length > 0 && card("Notes on the last run", null, last.notes.map((note) => empty(sentence(note)))),
      card("Runs", null, runs.length ? table(["#Run", "State", "Started", "#Took~", "Source as of~", "By~", "#Written", "#Invalid~", "#Removed~"], runs.map(runRow)) : empty("It has not run yet.")),
    ];
  }

  return { load, view };
}

/** A table's name keeps its case. */
const sentence = (note) => `${note.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase())}.`;

function rows(sample) {
  if (!sample) return empty("Reading …");
  if (sample.error) return empty(`${sample.error.cause} ${sample.error.remedy}`);
  if (!sample.rows.length) return empty("There are no rows.");
  const row = (cells) => h("tr", cells.map((cell) => h("td", { title: cell }, cell ?? h("span.note", "NULL"))));
  return h("div.scroll.tall", h("table.data", h("thead", h("tr", sample.columns.map((title) => h("th", title)))), h("tbody", sample.rows.map(row))));
}

/** Each node is one column to the right of its inputs, and each column is centred. */
function drawing(nodes, chosen, choose) {
  const places = new Map();
  const columns = [];
  for (const node of nodes) {
    const column = Math.max(-1, ...node.inputs.map((input) => places.get(input).column)) + 1;
    places.set(node.name, { column, row: (columns[column] = (columns[column] ?? 0) + 1) - 1 });
  }
  const tallest = Math.max(...columns);
  const corner = (name) => {
    const { column, row } = places.get(name);
    return [column * (WIDTH + GAP) + 1, (row + (tallest - columns[column]) / 2) * STEP + 1];
  };
  const edge = (from, to) => {
    const [[x1, y1], [x2, y2]] = [corner(from), corner(to)].map(([x, y]) => [x, y + HEIGHT / 2]);
    return h("path.edge", { d: `M${x1 + WIDTH},${y1} C${x2 - GAP / 2},${y1} ${x2 - GAP / 2},${y2} ${x2},${y2} m-6,-4 l6,4 l-6,4` });
  };
  const box = (node) => {
    const [x, y] = corner(node.name);
    const isEnd = !node.has_preview;
    const attributes = { onclick: () => choose(node.name), disabled: isEnd || !isSignedIn(), "aria-pressed": String(node.name === chosen), title: node.label, "data-node": node.name };
    return h("foreignObject", { x, y, width: WIDTH, height: HEIGHT }, h("button.node", attributes, h("span.label", node.kind), !isEnd && h("strong", node.name), h(isEnd ? "strong" : "span.note", node.label)));
  };
  const size = { width: columns.length * (WIDTH + GAP) - GAP + 2, height: (tallest - 1) * STEP + HEIGHT + 2 };
  return h("svg.graph", size, nodes.map((node) => node.inputs.map((input) => edge(input, node.name))), nodes.map(box));
}
