// Where a message is now: as a badge, and as a sentence.

import { moment, relative } from "../lib/format.js";
import { href } from "../lib/place.js";
import { connectionLink, destinationLink, linkTo, whereIs } from "../ui/links.js";
import { badge, link, named, notice } from "../ui/parts.js";

/** @import { Message, MessageState } from "../api/types.js" */

/** @type {Record<MessageState, [import("../ui/parts.js").Tone, string]>} */
const STATES = {
  ready: ["good", "Ready"],
  dead: ["warn", "Dead"],
  in_flight: ["info", "In flight"],
  delayed: ["info", "Delayed"],
  in_transaction: ["info", "In a transaction"],
  uncommitted: ["info", "Uncommitted"],
  prepared: ["warn", "Prepared"],
  bridged: ["info", "On a bridge"],
  scheduled: ["info", "Scheduled"],
};

/** @param {Message} message */
export const messageBadge = ({ state }) => badge(...STATES[state]);

/** @param {Message} message */
export function homeOf(message) {
  const where = whereIs(message);
  return where ? linkTo(where) : destinationLink(message.destination);
}

/** @param {Message} message */
export function holderOf({ holder }) {
  if (holder?.bridge) return link(href(["network"]), holder.peer ?? holder.bridge);
  if (holder?.connection)
    return connectionLink(holder.connection, holder.client_id ?? holder.address ?? holder.connection);
  return holder?.transaction ? link(href(["transactions"]), holder.transaction) : null;
}

/** @param {Message} message */
export function whereabouts(message) {
  const { state, death, due_ms } = message;
  const [home, holder] = [homeOf(message), holderOf(message) ?? "a client"];
  const due = due_ms === null ? "" : ` until ${moment(due_ms)}, ${relative(due_ms)}`;
  const sentences = {
    ready: ["It waits in ", home, " for a consumer."],
    dead: [
      "It lies in ",
      home,
      ".",
      death && [" It died in ", destinationLink(death.origin), ": ", named(death.cause)],
    ],
    in_flight: ["It was delivered from ", home, " to ", holder, ", which has not acknowledged it."],
    delayed: ["It waits in ", home, ` to be delivered again${due}.`],
    in_transaction: ["It was taken from ", home, " in a transaction that ", holder, " has not committed."],
    uncommitted: ["It was sent to ", home, " in a transaction that ", holder, " has not committed."],
    prepared: ["It is for ", home, ", and waits for the outcome of the transaction ", holder, "."],
    bridged: ["It is on its way from ", home, " to ", holder, ", which has not confirmed it."],
    scheduled: ["It is kept from ", home, `${due}.`],
  };
  return notice(STATES[state][0], `${STATES[state][1]}.`, sentences[state]);
}
