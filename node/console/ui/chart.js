// A chart of figures over time. The legend gives the latest, or those under the pointer.

import { h } from "../lib/dom.js";
import { clock, compact } from "../lib/format.js";
import { redraw } from "../lib/screen.js";
import { card } from "./parts.js";

/** The drawing's own units, which are stretched to fit. */
const SIZE = 1000;
const LEVELS = [0, 0.25, 0.5, 0.75, 1];
const SHORTEST_SPAN_MS = 60_000;

/** The least round number that is above `value` and has round quarters. @param {number} value */
function ceiling(value) {
  const quarter = Math.max(value / 4, 1);
  const power = 10 ** Math.floor(Math.log10(quarter));
  return 4 * power * ([1, 2, 3, 5].find((step) => step * power >= quarter) ?? 10);
}

/**
 * @template {{time_ms: number}} T
 * @param {string} title
 * @param {Record<string, (sample: T) => number>} series By label.
 * @param {(value: number) => string} show
 * @returns {(samples: T[], look?: "low") => import("../lib/dom.js").Child} It takes the samples oldest first.
 */
export function chart(title, series, show) {
  /** From 0 at the left to 1 at the right. @type {number | undefined} */
  let pointer;
  const tracking = {
    /** @param {PointerEvent & {currentTarget: Element}} event */
    onpointermove({ clientX, currentTarget }) {
      const { left, width } = currentTarget.getBoundingClientRect();
      pointer = (clientX - left) / width;
      redraw();
    },
    onpointerleave() {
      pointer = undefined;
      redraw();
    },
  };

  return (samples, look) => {
    const end = samples.at(-1)?.time_ms ?? Date.now();
    const span = Math.max(SHORTEST_SPAN_MS, end - (samples.at(0)?.time_ms ?? end));
    const top = ceiling(Math.max(...Object.values(series).flatMap((read) => samples.map(read))));
    /** @param {T} sample */
    const x = (sample) => Math.round(SIZE * (1 - (end - sample.time_ms) / span));
    const pointed = pointer === undefined ? undefined : samples.find((sample) => x(sample) >= SIZE * (pointer ?? 0));
    const read = pointed ?? samples.at(-1);

    const curves = Object.values(series).map((value, index) => {
      if (!read) return null;
      const line = `M${samples.map((sample) => `${x(sample)} ${Math.round(SIZE * (1 - value(sample) / top))}`).join("L")}`;
      const dot = h("path.line.dot", { d: `M${x(read)} ${Math.round(SIZE * (1 - value(read) / top))}h0` });
      const area = h("path.area", { d: `${line}V${SIZE}H${x(samples[0])}z` });
      return h("g", { class: `series-${index}` }, area, h("path.line", { d: line }), dot);
    });
    const keys = Object.entries(series).map(([label, value], index) =>
      h("li.keyed", { class: `series-${index}` }, label, " ", h("strong", {}, show(read ? value(read) : 0))),
    );
    return card(
      title,
      h("ul.legend", {}, pointed && h("li", {}, clock(pointed.time_ms)), keys),
      h(
        "div.chart",
        { class: look, "aria-hidden": "true" },
        h(
          "div.levels",
          {},
          LEVELS.map((level) => h("span", {}, compact(level * top))),
        ),
        h(
          "svg",
          { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", ...tracking },
          h("path.grid", { d: LEVELS.map((level) => `M0 ${level * SIZE}H${SIZE}`).join("") }),
          curves,
          pointed && h("path.cursor", { d: `M${x(pointed)} 0V${SIZE}` }),
        ),
        h(
          "div.times",
          {},
          [1, 0.5, 0].map((back) => h("span", {}, clock(end - back * span))),
        ),
      ),
    );
  };
}
