// The addresses of pages that show one thing.

import { href } from "../lib/place.js";
import { link, named } from "./parts.js";

/** @import { Message, Where } from "../api/types.js" */

/** @param {Where} where @param {import("../lib/place.js").Query} [query] */
export const placeOf = (where, query) =>
  href("queue" in where ? ["queues", where.queue] : ["subscriptions", where.client_id, where.subscription], query);

/** @param {Where} where */
export const nameOf = (where) => ("queue" in where ? where.queue : `${where.client_id} / ${where.subscription}`);

/** @param {Where} where */
export const linkTo = (where) => link(placeOf(where), nameOf(where));

/** @param {Message} message @returns {Where | null} */
export function whereIs({ queue, subscription }) {
  if (subscription) return { client_id: subscription.client_id, subscription: subscription.name };
  return queue === null ? null : { queue };
}

/** @param {string} destination With its scheme. A wildcard or a composite has no page. */
export function destinationLink(destination) {
  const [, client_id, subscription] = /^subscription:\/\/([^/]+)\/([^/]+)$/s.exec(destination) ?? [];
  if (subscription) return linkTo({ client_id, subscription });
  const [, kind, name] = /^(queue|topic):\/\/([^*>,]+)$/s.exec(destination) ?? [];
  if (kind === "queue") return linkTo({ queue: name });
  return kind ? link(href(["topics"], { search: name }), destination) : named(destination);
}

/** @param {string} id @param {string} label */
export const connectionLink = (id, label) => link(href(["connections", id]), label);

/** @param {string} name */
export const exchangeLink = (name) => link(href(["exchanges", name]), name || "(default)");
