// Guided onboarding: the steps, and moving between them.

import { get, isSignedIn, post } from "./api.js";
import { h } from "./dom.js";
import { aboutStep, connectionStep, methodStep, reviewStep, tablesStep } from "./guide-steps.js";
import { card, problem, redraw, signInForm } from "./parts.js";

const STEPS = [aboutStep, connectionStep, tablesStep, methodStep, reviewStep];

export function guidePage() {
  const guide = {
    draft: { name: "", description: "", connection: { name: "", url: "", password: "" }, include: [], exclude: [], tables: [], update_method: "cdc", history: true, publication: "", tasks: {} },
    connections: null,
    taken: [],
    found: null,
    pattern: "",
    matched: null,
    preview: null,
    attempt,
  };
  let step = 0;
  let error, finished, isBusy;

  /** Do something that may be slow or refused. False if it was refused. */
  async function attempt(work) {
    [error, isBusy] = [null, true];
    redraw();
    try {
      await work();
    } catch (refusal) {
      error = refusal;
    }
    isBusy = false;
    redraw();
    return !error;
  }

  function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    attempt(async () => {
      await STEPS[step].leave?.(guide);
      if (step === STEPS.length - 1) finished = await post("onboardings", guide.draft);
      else step += 1;
    });
  }

  function view() {
    if (!isSignedIn()) return card("Onboard a database", null, signInForm("Onboarding needs the token."));
    if (finished) return done(guide.draft.name, finished);
    if (!guide.connections) return null;
    const back = () => (([step, error] = [step - 1, null]), redraw());
    return h(
      "div.guide",
      h("ol.steps", STEPS.map((each, at) => h(`li.${at < step ? "done" : ""}`, { "aria-current": at === step && "step" }, h("span", each.title)))),
      h(
        "form.card",
        { id: `step-${step}`, onsubmit },
        h("h1", STEPS[step].heading),
        h("div.fields", STEPS[step].view(guide)),
        h("div.stack", error && problem(null, error)),
        h(
          "div.row",
          step > 0 ? h("button.quiet", { type: "button", onclick: back }, "Back") : h("span"),
          h("button.primary", { id: "next", disabled: isBusy }, step === STEPS.length - 1 ? "Finish" : "Next"),
        ),
      ),
    );
  }

  async function load() {
    if (!isSignedIn() || guide.connections) return;
    const [connections, overview] = await Promise.all([get("connections"), get("overview")]);
    Object.assign(guide, { connections, taken: overview.onboardings.map((each) => each.name) });
  }

  return { load, view };
}

function done(name, { file, variable }) {
  const remedy = `Before the daemon next starts, and for other commands, set it:\nexport ${variable}='…'`;
  return h(
    "section.card.welcome",
    h("h1", `${name} is loading`),
    h("p.note", "It was added to ", h("code", file), "."),
    variable && problem(null, { cause: "The password is not in the file. Only this daemon has it.", remedy }, null, "warn"),
    h("a.button.primary", { href: "#/" }, "Watch it"),
  );
}
