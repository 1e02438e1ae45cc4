// Who did what, newest first.

import { stopButton } from "../actions/act.js";
import { isAdmin } from "../api/session.js";
import * as views from "../api/views.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { param } from "../lib/place.js";
import { cursorPager } from "../ui/cursor.js";
import { amount, badge, empty, loaded, named, none, time } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Action, ActionState, Audit } from "../api/types.js" */

const PAGE_ROWS = 50;

/** @type {Record<ActionState, [import("../ui/parts.js").Tone, string]>} */
const STATES = {
  running: ["info", "Running"],
  done: ["good", "Done"],
  failed: ["bad", "Failed"],
  stopped: ["warn", "Stopped"],
  interrupted: ["warn", "Interrupted"],
  requested: ["plain", "Requested"],
};

/** @param {Action} action */
function outcome(action) {
  const stop = action.state === "running" && isAdmin() && stopButton(action);
  return h("div.row", {}, badge(...STATES[action.state]), stop);
}

/** @type {import("../ui/table.js").Column<Action>[]} */
const COLUMNS = [
  { title: "When", cell: (row) => time(row.time_ms) },
  { title: "Who", kind: "text", cell: (row) => [named(row.user), h("small", {}, row.address)] },
  { title: "Action", cell: (row) => h("strong", {}, row.action) },
  {
    title: "Target",
    kind: "wide",
    cell: (row) => [named(row.target), row.detail && h("small", {}, named(row.detail))],
  },
  {
    title: "Messages",
    kind: "number",
    cell: (row) => [
      row.count || row.skipped ? amount(row.count) : none,
      row.skipped > 0 && h("small", {}, `${count(row.skipped)} left`),
    ],
  },
  { title: "Outcome", cell: outcome },
  { title: "Reason", kind: "prose", cell: (row) => [named(row.reason), row.note && h("small", {}, named(row.note))] },
];

/** @param {string} target @param {AbortSignal} signal @returns {Promise<Audit>} */
async function loadFor(target, signal) {
  // A search for "orders" also finds "orders.eu", so more than a page is asked for.
  const { actions, next } = await views.audit(
    { search: target, before: param("after"), limit: 10 * PAGE_ROWS },
    signal,
  );
  /** @param {string} term Such as "to queue://orders". */
  const names = (term) => term.endsWith(` ${target}`);
  const own = actions.filter((action) => action.target === target || action.detail.split(", ").some(names));
  return { actions: own.slice(0, PAGE_ROWS), next: own.length > PAGE_ROWS ? own[PAGE_ROWS - 1].id : next };
}

/** @param {import("../lib/feed.js").Feeds} feeds @param {string} [target] Without one, all that the search finds. */
export function auditTrail(feeds, target) {
  const feed = feeds.live((signal) =>
    target
      ? loadFor(target, signal)
      : views.audit({ search: param("search"), before: param("after"), limit: PAGE_ROWS }, signal),
  );
  const pager = cursorPager();
  return () =>
    loaded(feed, ({ actions, next }) => {
      if (!actions.length && next === null && !param("after")) {
        const title = param("search") ? "No action matches" : "No actions yet";
        return empty("audit", title, "Every change made by an operator is recorded here, on all nodes.");
      }
      return [table(COLUMNS, actions, (row) => String(row.id)), pager(plural(actions.length, "action"), next)];
    });
}
