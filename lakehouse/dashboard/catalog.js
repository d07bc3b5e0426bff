// Tables, exports and tagged sources together, searched by name and tag.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count, moment, plural } from "./format.js";
import { card, empty, redraw, table } from "./parts.js";
import { pipeLink } from "./pipes.js";

const SHOWN = 200;
const FRESH_MS = 10_000;

export function catalogPage() {
  let resources, opened, tag;
  let [search, loadedAt] = ["", 0];

  async function load() {
    if (Date.now() - loadedAt > FRESH_MS) [resources, loadedAt] = [await get("catalog"), Date.now()];
  }

  function row(each) {
    const open = () => ((opened = opened === each.id ? null : each.id), redraw());
    const columns = Object.entries(each.columns).map(([name, type]) => h("div", h("code", `${name} ${type}`)));
    const tags = each.tags.map((own) => h("button.link.tag", { onclick: () => ((tag = own), redraw()) }, own));
    const name = [h("button.link.name", { onclick: open, title: "Show its columns" }, each.name), tags, h("div.note", each.description), opened === each.id && columns];
    const maker = each.pipe ? [pipeLink(each.pipe), ` #${each.run}`] : h("a", { href: `#/datasets/${each.folder}.${each.name}` }, "onboarded");
    return [name, each.kind, each.folder, each.rows == null ? "–" : count(each.rows), maker, moment(each.time), h("code", each.id)];
  }

  function view() {
    if (!resources) return null;
    const words = search.toLowerCase().split(/\s+/);
    const text = (each) => [each.id, `${each.folder}.${each.name}`, each.description, ...each.tags].join(" ").toLowerCase();
    const found = resources.filter((each) => (!tag || each.tags.includes(tag)) && words.every((word) => text(each).includes(word)));
    const oninput = (event) => ((search = event.target.value), redraw());
    const tools = [
      h("input", { id: "search", type: "search", placeholder: "Search by name or tag", "aria-label": "Search the catalog", value: search, oninput }),
      tag && h("button.quiet", { onclick: () => ((tag = null), redraw()) }, `${tag} ×`),
    ];
    const headers = ["Name", "Kind", "Folder~", "#Rows", "From~", "Updated~", "Id~"];
    return card(plural(found.length, "resource"), tools, found.length ? table(headers, found.slice(0, SHOWN).map(row)) : empty("Nothing matches."), found.length > SHOWN && empty(`Only the first ${SHOWN} are shown.`));
  }

  return { load, view };
}
