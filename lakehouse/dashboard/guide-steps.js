// Each step of the guide: what it shows, and what must hold before it is left.

import { post } from "./api.js";
import { h } from "./dom.js";
import { brief, count, method, plural } from "./format.js";
import { problem, redraw, table } from "./parts.js";

const LISTED = 200;

function field(label, target, key, { note, changed, ...attributes } = {}) {
  const oninput = (event) => ((target[key] = event.target.value), changed?.(), redraw());
  const input = h("input", { value: target[key] ?? "", oninput, autocomplete: "off", spellcheck: "false", ...attributes });
  return h("div.field", h("label", h("span", label), input), note && h("span.note", note));
}

function choice(type, label, note, checked, choose) {
  const onchange = (event) => (choose(event.target.checked), redraw());
  return h("label.choice", h("input", { type, checked, onchange }), h("span", h("b", label), h("span.note", note)));
}

export const aboutStep = {
  title: "About",
  heading: "Name the onboarding",
  view: ({ draft }) => [
    field("Name", draft, "name", { placeholder: "shop", note: `Its tables will be called ${draft.name.toLowerCase() || "shop"}_<schema>.<table>.` }),
    field("Description", draft, "description", { placeholder: "Orders and customers" }),
  ],
  leave({ draft, taken }) {
    draft.name = draft.name.trim();
    if (!/^[A-Za-z][\w-]{0,40}$/.test(draft.name)) throw { cause: "A name has up to 41 letters, digits, _ and -, and starts with a letter." };
    if (taken.includes(draft.name)) throw { cause: `The project already has ${draft.name}.`, remedy: "Choose another name." };
  },
};

async function connect(guide) {
  guide.found = await post("guide/connect", guide.draft.connection);
}

export const connectionStep = {
  title: "Connection",
  heading: "Connect to the database",
  view(guide) {
    const { draft, found } = guide;
    const changed = () => (guide.found = guide.preview = null);
    const use = (name) => () => (changed(), (draft.connection = { name, url: "", password: "" }));
    const isNew = !draft.connection.name;
    return [
      h(
        "div.stack",
        guide.connections.map(({ name, kind }) => choice("radio", name, kind, draft.connection.name === name, use(name))),
        guide.connections.length > 0 && choice("radio", "A new connection", "PostgreSQL, MySQL, Kafka, or any SQLAlchemy URL", isNew, use("")),
      ),
      isNew && field("URL", draft.connection, "url", { changed, placeholder: "postgresql://app@db.example.com:5432/shop" }),
      isNew && field("Password", draft.connection, "password", { changed, type: "password", note: "The project file gets a ${VARIABLE} in its place." }),
      h(
        "div.row.start",
        h("button", { type: "button", onclick: () => guide.attempt(() => connect(guide)) }, "Test connection"),
        found && h("span.badge.good", `Connected: ${count(found.length)} tables and views`),
      ),
    ];
  },
  leave: (guide) => guide.found ?? connect(guide),
};

async function previewRules(guide) {
  const asked = JSON.stringify(guide.draft);
  const preview = guide.draft.include.length + guide.draft.tables.length ? await post("guide/preview", guide.draft) : null;
  if (asked === JSON.stringify(guide.draft)) guide.preview = preview;
}

/** Before the dot is typed, the text stands for the start of a schema, or of a topic. */
function completed(guide) {
  const typed = guide.pattern.trim();
  if (guide.found.some((each) => each.kind === "topic")) return typed.includes("%") ? typed : `${typed}%`;
  return (!typed.includes(".") ? `${typed}%.%` : typed.endsWith(".") ? `${typed}%` : typed).replaceAll("%%", "%");
}

async function match(guide) {
  const typed = guide.pattern;
  const request = post("guide/match", { connection: guide.draft.connection, pattern: completed(guide) });
  const matched = await request.catch(() => []);
  if (typed === guide.pattern) guide.matched = new Set(matched);
  redraw();
}

export const tablesStep = {
  title: "Tables",
  heading: "Choose the tables",
  view(guide) {
    const { draft } = guide;
    const edit = (change) => (change(), guide.attempt(() => previewRules(guide)));
    const without = (kind, rule) => (draft[kind] = draft[kind].filter((each) => each !== rule));
    const add = (kind) => () =>
      edit(() => {
        draft[kind] = [...new Set([...draft[kind], completed(guide)])];
        Object.assign(guide, { pattern: "", matched: null });
      });
    const rules = new Map(guide.preview?.datasets.map((each) => [each.name, each.rule]));
    const tick = (name) => (event) =>
      edit(() => {
        const [isTicked, rule] = [event.target.checked, rules.get(name)];
        // Shown at once, ahead of the daemon's answer.
        guide.preview = { ...guide.preview, datasets: [...(guide.preview?.datasets ?? []).filter((each) => each.name !== name), ...(isTicked ? [{ name, rule: "" }] : [])] };
        if (isTicked && draft.exclude.includes(name)) without("exclude", name);
        else if (isTicked) draft.tables.push(name);
        else if (rule === "tables" || !rule) without("tables", name);
        else draft.exclude.push(name);
      });
    const listed = guide.found.filter((each) => !guide.matched || guide.matched.has(each.name));
    const rows = listed.slice(0, LISTED).map((each) => [
      h("label.row.start", h("input", { type: "checkbox", checked: rules.has(each.name), onchange: tick(each.name) }), h("span.name", each.name)),
      each.kind,
      each.estimated_rows ? brief(each.estimated_rows) : "",
      rules.get(each.name) ?? "",
    ]);
    const chip = (kind) => (rule) =>
      h(`span.chip.${kind}`, `${kind} `, h("code", rule), h("button.link", { type: "button", "aria-label": `Remove ${rule}`, onclick: () => edit(() => without(kind, rule)) }, "×"));
    return [
      h(
        "div.row.end",
        field("Pattern", guide, "pattern", { placeholder: "public.%", changed: () => match(guide) }),
        h("button", { type: "button", onclick: add("include") }, "Include"),
        h("button", { type: "button", onclick: add("exclude"), disabled: !guide.pattern.trim() }, "Exclude"),
      ),
      h("p.note", { id: "matches" }, `${count(listed.length)} match, and ${count(rules.size)} selected. % is the only wildcard.`),
      h("div.chips", ["include", "exclude"].map((kind) => draft[kind].map(chip(kind)))),
      h("div.tall.boxed", table(["Dataset", "Kind~", "#Rows~", "Selected by~"], rows)),
      listed.length > LISTED && h("p.note", `The first ${LISTED} are listed. Type a pattern to find the rest.`),
    ];
  },
  async leave(guide) {
    await previewRules(guide);
    if (!guide.preview?.datasets.length) throw { cause: "Nothing is selected.", remedy: "Include a pattern, or tick a dataset." };
  },
};

export const methodStep = {
  title: "Method",
  heading: "Choose how it is followed",
  view: ({ draft }) => [
    choice("radio", "Change data capture", "Seconds behind, with every version. What the log cannot serve, such as a view, is reloaded instead.", draft.update_method === "cdc", () => (draft.update_method = "cdc")),
    choice("radio", "Reload and compare", "A full read each hour, of which only the differences are stored. It needs only SELECT.", draft.update_method !== "cdc", () => (draft.update_method = "reload_and_compare")),
    choice("checkbox", "Keep history", "Each table gets a changes table and a history view.", draft.history, (checked) => (draft.history = checked)),
    draft.update_method === "cdc" && field("Publication", draft, "publication", { placeholder: "optional", note: "Only if a DBA has made one for lakehouse." }),
  ],
  leave: previewRules,
};

export const reviewStep = {
  title: "Review",
  heading: "Review and finish",
  view({ draft, preview }) {
    const rows = preview.datasets.slice(0, LISTED).map((each) => [h("span.name", each.name), method(each.method), each.reason, h("code", each.table)]);
    const warnings = [...preview.warnings.map((cause) => ({ cause })), ...preview.errors, ...preview.datasets.flatMap((each) => each.error ?? [])];
    const rename = (task) => field(`${task.kind.replace("_", " ")} task`, draft.tasks, task.kind, { placeholder: `${draft.name}_${task.kind}`, note: plural(task.datasets.length, "dataset") });
    return [
      h("div.tall.boxed", table(["Dataset", "Method", "Why~", "Table~"], rows)),
      h("div.stack", warnings.slice(0, 5).map((each) => problem(null, each, null, "warn"))),
      h("div.pair", preview.tasks.map(rename)),
    ];
  },
};
