// Lines over time. The SVG stretches to its box, so its labels are ordinary text beside it.

import { h } from "./dom.js";
import { moment } from "./format.js";
import { redraw } from "./parts.js";

const COLOURS = 5;
const pointers = {};

/** `samples` have an onboarding, a time and `key`. `least` is the lowest that the top of the axis may be. */
export function chart(samples, key, { seconds, format, least }) {
  if (samples.length < 2) return h("div.chart.blank", "Collecting figures …");
  const end = Date.now() / 1000;
  // Until the daemon has run for the whole range, what there is fills the width.
  const start = Math.max(end - seconds, Math.min(samples[0].time, end - 60));
  const top = roundUp(Math.max(least, ...samples.map((sample) => sample[key])));
  const x = (time) => ((100 * (time - start)) / (end - start)).toFixed(2);
  const y = (value) => (100 - (100 * value) / top).toFixed(2);
  const names = [...new Set(samples.map((sample) => sample.onboarding))].sort();
  const series = names.map((name) => samples.filter((sample) => sample.onboarding === name));
  const pointed = pointers[key] == null ? end : start + pointers[key] * (end - start);
  const nearest = series.map((own) => own.reduce((a, b) => (Math.abs(a.time - pointed) < Math.abs(b.time - pointed) ? a : b)));

  const paths = series.flatMap((own, index) =>
    unbroken(own, Math.max(30, seconds / 40)).flatMap((run) => {
      const line = run.map((sample) => `${x(sample.time)},${y(sample[key])}`).join("L");
      const area = `M${x(run[0].time)},100L${line}L${x(run.at(-1).time)},100Z`;
      return [h(`path.area.s${index % COLOURS}`, { d: area }), h(`path.line.s${index % COLOURS}`, { d: `M${line}` })];
    }),
  );
  const point = (share) => ((pointers[key] = share), redraw());
  const plot = h(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${key} over time`,
      onpointermove: ({ clientX, currentTarget }) => {
        const box = currentTarget.getBoundingClientRect();
        point((clientX - box.left) / box.width);
      },
      onpointerleave: () => point(null),
    },
    [0, 50, 100].map((at) => h("line.rule", { x1: 0, x2: 100, y1: at, y2: at })),
    paths,
    pointers[key] != null && h("line.cursor", { x1: x(nearest[0].time), x2: x(nearest[0].time), y1: 0, y2: 100 }),
  );
  const legend = nearest.map((sample, at) => h(`span.s${at % COLOURS}`, `${sample.onboarding} `, h("b", format(sample[key]))));
  return h(
    "div.chart",
    h("div.y", [top, top / 2, 0].map((value) => h("span", format(value)))),
    plot,
    h("div.x", h("span", moment(start)), h("span", moment((start + end) / 2)), h("span", "now")),
    h("div.legend", legend, pointers[key] != null && h("time", `at ${moment(nearest[0].time)}`)),
  );
}

/** While the daemon was down there is a break in the line, not a slope. */
function unbroken(samples, longestStep) {
  const runs = [];
  samples.forEach((sample, at) => {
    if (at === 0 || sample.time - samples[at - 1].time > longestStep) runs.push([]);
    runs.at(-1).push(sample);
  });
  return runs;
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10].find((step) => step * unit >= value);
}
