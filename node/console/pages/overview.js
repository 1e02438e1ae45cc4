// The broker at a glance: its totals, its flow, its nodes, and what needs a look.

import { totals } from "../api/broker.js";
import { isAdmin } from "../api/session.js";
import * as views from "../api/views.js";
import { h } from "../lib/dom.js";
import { bytes, count, plural } from "../lib/format.js";
import { href } from "../lib/place.js";
import { COLUMNS } from "../panels/backlog.js";
import { cluster } from "../panels/cluster.js";
import { flowCharts } from "../panels/flow.js";
import { linkTo } from "../ui/links.js";
import { card, empty, figure, heading, link, loaded, notice } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Backlog, Overview, Where } from "../api/types.js" */
/** @typedef {Backlog & {where: Where}} Row */

const ROWS = 6;

/** @param {Overview} all */
function figures(all) {
  const dead = {
    href: isAdmin() ? href(["dead-letters"]) : undefined,
    tone: all.dead_letters > 0 && /** @type {const} */ ("warn"),
  };
  return h(
    "div.figures",
    {},
    figure("Ready", count(all.ready), "waiting for a consumer", {
      href: href(["queues"], { sort: "-ready" }),
    }),
    figure("In flight", count(all.in_flight), `with ${plural(all.consumers, "consumer")}`, {
      href: href(["queues"], { sort: "-in_flight" }),
    }),
    figure("Dead letters", count(all.dead_letters), all.dead_letters ? "to triage" : "none to triage", dead),
    figure("Connections", count(all.connections), "clients and bridges", {
      href: href(["connections"]),
    }),
    figure("Memory", bytes(all.memory_bytes), `of ${bytes(all.memory_limit_bytes)}`),
    all.disk_bytes === null
      ? figure("Stored", bytes(all.bytes), "of messages")
      : figure("Disk", bytes(all.disk_bytes), `${bytes(all.bytes)} of messages`, { tone: all.disk_full && "bad" }),
  );
}

/** @param {Overview} all */
function warnings({ disk_full, held_sends }) {
  if (disk_full) return notice("bad", "The disk is at its limit.", "Producers wait until consumers make room.");
  const remedy = link(href(["queues"], { stuck: true }), "See the queues that are not moving.");
  return (
    held_sends > 0 &&
    notice("warn", "Producers are held.", [`${plural(held_sends, "send")} cannot be stored for a limit. `, remedy])
  );
}

/** @param {import("../api/types.js").Queue} queue @returns {Row} */
const queueRow = (queue) => ({ ...queue, where: { queue: queue.name } });

/** @param {AbortSignal} signal @returns {Promise<Row[]>} */
async function loadStuck(signal) {
  const query = { stuck: true, sort: "-ready", limit: ROWS };
  const [queues, subscriptions] = await Promise.all([views.queues(query, signal), views.subscriptions(query, signal)]);
  const durable = subscriptions.items.map((row) => ({
    ...row,
    where: { client_id: row.client_id, subscription: row.name },
  }));
  return [...queues.items.map(queueRow), ...durable].sort((a, b) => b.ready - a.ready).slice(0, ROWS);
}

/** @param {AbortSignal} signal */
async function loadBusiest(signal) {
  const { items } = await views.queues({ sort: "-enqueue_rate", limit: ROWS }, signal);
  return items.filter((queue) => queue.enqueue_rate > 0).map(queueRow);
}

/** @param {Row[]} rows @param {import("../ui/table.js").Column<Row>[]} columns */
const shortList = (rows, ...columns) =>
  table([{ title: "Name", kind: "wide", cell: (row) => linkTo(row.where) }, ...columns], rows, (row) =>
    JSON.stringify(row.where),
  );

/** @type {import("../shell/routes.js").Page} */
export function overview(feeds) {
  const [history, stuck, busiest] = [feeds.live(views.history), feeds.live(loadStuck), feeds.live(loadBusiest)];
  const [nodes, charts] = [cluster(feeds), flowCharts()];
  const lists = () => [
    card(
      "Not moving",
      link(href(["queues"], { stuck: true, sort: "-ready" }), "See all"),
      loaded(stuck, (rows) =>
        rows.length
          ? shortList(rows, COLUMNS.state, COLUMNS.ready, COLUMNS.oldest)
          : empty("check", "Nothing is stuck", "A queue whose messages cannot move appears here, with the cause."),
      ),
    ),
    card(
      "Busiest queues",
      link(href(["queues"], { sort: "-enqueue_rate" }), "See all"),
      loaded(busiest, (rows) =>
        rows.length
          ? shortList(rows, COLUMNS.in, COLUMNS.out, COLUMNS.ready)
          : empty("queue", "All quiet", "No queue has had a message in the last few seconds."),
      ),
    ),
  ];
  return () => [
    heading({ title: "Overview" }),
    totals.data && warnings(totals.data),
    totals.data && figures(totals.data),
    nodes(),
    loaded(history, (samples) => [charts(samples), h("div.columns", {}, lists())]),
  ];
}
