// The network of brokers, and this broker's bridges.

import { switchBridge } from "../actions/broker.js";
import { isAdmin } from "../api/session.js";
import * as views from "../api/views.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { LINK_STATES, map } from "../panels/map.js";
import { button } from "../ui/controls.js";
import { amount, badge, card, empty, heading, loaded, named } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Bridge } from "../api/types.js" */

/** @param {Bridge} bridge */
const control = ({ name, state }) =>
  state === "paused"
    ? button("resume", "Resume", () => switchBridge(name, "resume"))
    : button("pause", "Pause", () => switchBridge(name, "pause"));

/** @param {Bridge[]} bridges */
function bridgeTable(bridges) {
  if (!bridges.length)
    return empty("network", "No bridges", "A [[bridge]] in the configuration joins this broker to another.");
  /** @param {Bridge} row */
  const direction = (row) => (row.dials ? "dials" : "is dialed") + (row.duplex ? ", duplex" : "");
  return table(
    [
      {
        title: "Bridge",
        kind: "text",
        cell: (row) => [h("strong", {}, named(row.name)), h("small", {}, direction(row))],
      },
      {
        title: "Peer",
        kind: "text",
        cell: (row) => [named(row.peer), row.address && h("small", {}, named(row.address))],
      },
      {
        title: "State",
        kind: "wide",
        cell: (row) => [badge(...LINK_STATES[row.state]), row.error && h("small", {}, named(row.error))],
      },
      { title: "Interest", kind: "number", cell: (row) => amount(row.interest) },
      { title: "Forwarded", kind: "number", cell: (row) => amount(row.forwarded) },
      { title: "Received", kind: "number", cell: (row) => amount(row.received) },
      { title: "In doubt", kind: "number", cell: (row) => amount(row.in_doubt) },
      { title: "Duplicates", kind: "number", cell: (row) => amount(row.duplicates_dropped) },
      isAdmin() && { title: "Actions", kind: "snug", cell: control },
    ],
    bridges,
    (row) => JSON.stringify([row.name, row.peer, row.dials]),
  );
}

/** @type {import("../shell/routes.js").Page} */
export function network(feeds) {
  const [drawing, bridges] = [feeds.live(views.network), feeds.live(views.bridges)];
  return () => [
    heading({
      title: "Network",
      about: "The brokers that this one can see. An arrow points the way that messages may go.",
    }),
    loaded(drawing, (seen) => card("Brokers", h("span.faint", {}, plural(seen.brokers.length, "broker")), map(seen))),
    card("Bridges", null, loaded(bridges, bridgeTable)),
  ];
}
