// How a queue or durable subscription is doing, in a list's few words.

import { bytes, duration, rate } from "../lib/format.js";
import { amend, param } from "../lib/place.js";
import { choice } from "../ui/controls.js";
import { amount, badge, none } from "../ui/parts.js";

/** @import { Backlog } from "../api/types.js" */

/** By the API's reason: a label, and what to do about it. @type {Record<string, [string, string] | undefined>} */
export const OBSTACLES = {
  paused: ["Paused", "The audit trail says who paused it, and why."],
  no_consumers: ["No consumers", "Check that the application runs, and uses this very name."],
  consumers_full: ["Consumers full", "Look for a slow or hung consumer, or add more."],
  no_selector_matches: ["No selector matches", "Compare the consumers' selectors with the messages' properties."],
  exclusive_consumer_full: ["Exclusive consumer full", "Closing its connection lets the next consumer take over."],
  group_owner_full: ["Group owner full", "Closing the owner's connection gives its groups to other consumers."],
  not_pulling: ["Not pulling", "Look for a consumer that has stopped asking for messages."],
  bridge: ["Waiting for a bridge", "The Network page shows the state of each bridge."],
  unacknowledged: ["Unacknowledged", "Closing the consumer's connection makes its messages ready again."],
};

/** @param {Backlog} backlog */
export function stateBadge({ paused, producers_held, obstacle, dead_letters, enqueue_rate, dequeue_rate, in_flight }) {
  if (paused) return badge("warn", "Paused");
  if (producers_held) return badge("bad", "Producers held");
  if (dead_letters) return badge("warn", "Dead letters");
  if (obstacle) return badge("warn", OBSTACLES[obstacle.reason]?.[0] ?? "Not moving", obstacle.text);
  return enqueue_rate || dequeue_rate || in_flight ? badge("good", "Flowing") : badge("plain", "Idle");
}

/** @satisfies {Record<string, import("../ui/table.js").Column<Backlog>>} */
export const COLUMNS = {
  state: { title: "State", cell: stateBadge },
  ready: { title: "Ready", kind: "number", sort: "ready", cell: (row) => amount(row.ready) },
  inFlight: { title: "In flight", kind: "number", sort: "in_flight", cell: (row) => amount(row.in_flight) },
  consumers: { title: "Consumers", kind: "number", sort: "consumers", cell: (row) => amount(row.consumers) },
  in: { title: "In", kind: "number", sort: "enqueue_rate", cell: (row) => amount(row.enqueue_rate, rate) },
  out: { title: "Out", kind: "number", sort: "dequeue_rate", cell: (row) => amount(row.dequeue_rate, rate) },
  oldest: {
    title: "Oldest",
    kind: "number",
    sort: "oldest_age_ms",
    cell: (row) => (row.oldest_age_ms === null ? none : duration(row.oldest_age_ms)),
  },
  size: { title: "Size", kind: "number", sort: "bytes", cell: (row) => amount(row.bytes, bytes) },
};

export const isStuckOnly = () => param("stuck") === "true";

export const stuckFilter = () =>
  choice("segments", { "": "All", true: "Not moving" }, param("stuck"), (stuck) => amend({ stuck, page: null }));
