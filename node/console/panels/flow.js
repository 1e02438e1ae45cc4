// The two charts of a flow of messages: how fast they come and go, and how many are held.

import { h } from "../lib/dom.js";
import { count, rate } from "../lib/format.js";
import { chart } from "../ui/chart.js";

/** @import { Sample } from "../api/types.js" */

/** @param {"low"} [look] */
export function flowCharts(look) {
  /** @type {Record<string, (sample: Sample) => number>[]} */
  const [speeds, depths] = [
    { In: (at) => at.enqueue_rate, Out: (at) => at.dequeue_rate },
    { Messages: (at) => at.messages },
  ];
  const charts = [chart("Message rates", speeds, rate), chart("Backlog", depths, count)];
  /** @param {Sample[]} samples */
  return (samples) =>
    h(
      "div.columns",
      {},
      charts.map((draw) => draw(samples, look)),
    );
}
