// What can be done to connections, prepared transactions, bridges and mastership.

import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { go, href } from "../lib/place.js";
import { named } from "../ui/parts.js";
import { act } from "./act.js";
import { ask } from "./ask.js";

/** @import { Connection, Transaction } from "../api/types.js" */

/** @param {string} name */
const strong = (name) => h("strong", {}, named(name));

/** @param {Connection} connection */
export function disconnect({ id, address, unacked }) {
  ask({
    title: "Close connection",
    text: [
      "Closes the connection from ",
      strong(address),
      `. The ${plural(unacked, "message")} that it holds will be delivered again, and its client may reconnect.`,
    ],
    verb: "Close connection",
    isDestructive: true,
    async run(query) {
      await act("DELETE", ["connections", id], { query }, () => "Closed the connection.");
      go(href(["connections"]));
    },
  });
}

/** @param {Transaction} transaction @param {"commit" | "rollback"} outcome */
export function decide({ id, sends, settlements }, outcome) {
  const [verb, done] = outcome === "commit" ? ["Commit", "Committed"] : ["Roll back", "Rolled back"];
  const work = `${plural(sends, "send")} and ${plural(settlements, "acknowledgement")}`;
  ask({
    title: `${verb} by hand`,
    text: [
      "Decides the ",
      work,
      " of ",
      strong(id),
      " for good. If its transaction manager decides otherwise, the broker and the other resources will disagree.",
    ],
    verb,
    isDestructive: true,
    run: (query) => act("POST", ["transactions", id, outcome], { query }, () => `${done} the transaction.`),
  });
}

/** @param {string} name @param {"pause" | "resume"} order */
export function switchBridge(name, order) {
  const [verb, effect] =
    order === "pause" ? ["Pause", "carries nothing until it is resumed"] : ["Resume", "carries messages again"];
  ask({
    title: `${verb} bridge`,
    text: [strong(name), ` ${effect}.`],
    verb,
    run: (query) => act("POST", ["bridges", name, order], { query }, () => [`${verb}d `, named(name), "."]),
  });
}

/** @param {string} node */
export function transfer(node) {
  ask({
    title: "Hand over mastership",
    text: ["Makes node ", strong(node), " master. Every client reconnects, and non-persistent messages are lost."],
    verb: "Hand over",
    isDestructive: true,
    run: (query) =>
      act("PUT", ["cluster", "master"], { query, json: { node } }, () => ["Node ", named(node), " is master."]),
  });
}
