// The nodes of this broker, who is master, and how far the others lag.

import { transfer } from "../actions/broker.js";
import { status, totals, trouble } from "../api/broker.js";
import { isAdmin } from "../api/session.js";
import * as views from "../api/views.js";
import { h } from "../lib/dom.js";
import { duration, plural } from "../lib/format.js";
import { iconButton } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { badge, card, loaded, named } from "../ui/parts.js";

/** @import { Member, Status } from "../api/types.js" */
/** @import { Child } from "../lib/dom.js" */

/** @type {Record<string, string | undefined>} */
const MODES = { none: "Standalone", raft: "Raft", "shared-file": "Shared directory", postgres: "PostgreSQL" };

/** @param {string} name @param {import("../ui/parts.js").Tone} tone @param {string} role @param {Child} note @param {Child} [action] */
function tile(name, tone, role, note, action) {
  const title = h("div.row", {}, h("strong", {}, named(name)), badge(tone, role));
  return h("li.member", { key: name, class: tone }, icon("node"), h("div", {}, title, h("p", {}, note)), action);
}

const tenure = () => totals.data && `for ${duration(totals.data.master_for_ms)}`;

/** @param {Member} member */
function memberTile({ name, address, master, voter, answers, lag }) {
  /** @param {Child} state */
  const note = (state) => [named(address), state && " · ", state];
  if (master) return tile(name, "info", "Master", note(tenure()));
  if (answers === false)
    return tile(name, "bad", "Not answering", note(!!lag && `${plural(lag, "entry", "entries")} behind`));
  if (lag === null) return tile(name, "plain", name === status.data?.node ? "Standby" : "Unknown", note(null));
  const state = note(lag ? `${plural(lag, "entry", "entries")} behind` : "in sync");
  if (!voter) return tile(name, "warn", "Catching up", state);
  const promote = isAdmin() && iconButton("promote", `Make ${name} master`, () => transfer(name));
  return tile(name, "good", "Standby", state, promote);
}

/** Around a shared store a node knows only itself and the master. @param {Status} status */
function loneTiles({ node, role, master, uptime_ms }) {
  const up = `up ${duration(uptime_ms)}`;
  if (role === "master") return tile(node, "info", "Master", up);
  return [
    master !== null && tile(master, "info", "Master", "holds the store's lock"),
    tile(node, "plain", "Standby", up),
  ];
}

/** @param {import("../lib/feed.js").Feeds} feeds */
export function cluster(feeds) {
  // Only the master knows who answers, so its list is preferred to this node's.
  const members = feeds.live(async (signal) =>
    (status.data ?? (await views.status(signal))).raft ? views.members(signal) : null,
  );
  return () =>
    loaded(status, (node) => {
      const known = node.raft && ((!members.error && !trouble() && members.data) || node.raft.members);
      const term = node.raft && `term ${node.raft.term}`;
      const level = node.format.level && `format level ${node.format.level}`;
      const about = [MODES[node.mode] ?? node.mode, term, level].filter(Boolean).join(" · ");
      return card(
        "Cluster",
        h("span.faint", {}, about),
        h("ul.members", {}, known?.length ? known.map(memberTile) : loneTiles(node)),
      );
    });
}
