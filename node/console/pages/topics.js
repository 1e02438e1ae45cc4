// Topics, and the durable subscriptions to them.

import { send } from "../actions/send.js";
import { isAdmin } from "../api/session.js";
import * as views from "../api/views.js";
import { h } from "../lib/dom.js";
import { bytes, count, NONE, rate } from "../lib/format.js";
import { href } from "../lib/place.js";
import { COLUMNS, isStuckOnly, stuckFilter } from "../panels/backlog.js";
import { button } from "../ui/controls.js";
import { placeOf } from "../ui/links.js";
import { listing } from "../ui/listing.js";
import { amount, empty, heading, link, named, selectorCode } from "../ui/parts.js";

/** @import { Subscription, Topic } from "../api/types.js" */

/** @param {Topic} topic */
const durable = ({ name, subscriptions }) =>
  subscriptions ? link(href(["subscriptions"], { search: name }), count(subscriptions)) : amount(0);

/** @param {Topic} topic */
const retained = ({ retained_bytes }) => amount(retained_bytes ?? 0, (size) => (size ? bytes(size) : NONE));

/** @param {Topic} topic Nothing can be sent to a wildcard. */
const publish = ({ name }) => !/[*>]/.test(name) && button("send", "Send", () => send(`topic://${name}`));

/** @type {import("../shell/routes.js").Page} */
export function topics(feeds) {
  const list = listing(feeds, {
    noun: "topic",
    load: views.topics,
    key: (row) => row.name,
    columns: [
      { title: "Name", kind: "wide", sort: "name", cell: (row) => h("strong", {}, named(row.name)) },
      { title: "Producers", kind: "number", sort: "producers", cell: (row) => amount(row.producers) },
      { title: "Consumers", kind: "number", sort: "consumers", cell: (row) => amount(row.consumers) },
      { title: "Durable subscriptions", kind: "number", sort: "subscriptions", cell: durable },
      { title: "Published", kind: "number", sort: "published", cell: (row) => amount(row.published) },
      { title: "Rate", kind: "number", sort: "publish_rate", cell: (row) => amount(row.publish_rate, rate) },
      { title: "Retained", kind: "number", sort: "retained_bytes", cell: retained },
      isAdmin() && { title: "Actions", kind: "snug", cell: publish },
    ],
    empty: () => empty("topic", "No topics", "A topic appears when a client publishes or subscribes to it."),
  });
  return () => [
    heading({ title: "Topics", about: "Each subscriber gets its own copy. A topic keeps only its retained message." }),
    list(),
  ];
}

/** @param {Subscription} subscription */
const title = ({ client_id, name }) => [
  link(placeOf({ client_id, subscription: name }), name),
  h("small", {}, named(client_id)),
];

/** @type {import("../shell/routes.js").Page} */
export function subscriptions(feeds) {
  const list = listing(feeds, {
    noun: "subscription",
    load: (query, signal) => views.subscriptions({ ...query, stuck: isStuckOnly() }, signal),
    key: (row) => JSON.stringify([row.client_id, row.name]),
    columns: [
      { title: "Name and client", kind: "wide", sort: "name", cell: title },
      {
        title: "Topic and selector",
        kind: "wide",
        sort: "topic",
        cell: (row) => [named(row.topic), row.selector && h("small", {}, selectorCode(row.selector))],
      },
      ...[COLUMNS.state, COLUMNS.ready, COLUMNS.inFlight, COLUMNS.consumers, COLUMNS.in, COLUMNS.out, COLUMNS.oldest],
    ],
    filters: stuckFilter,
    empty: () =>
      isStuckOnly()
        ? empty("check", "Nothing is stuck", "Every subscription is empty or moving.")
        : empty(
            "subscription",
            "No durable subscriptions",
            "One appears when a client subscribes to a topic under a name.",
          ),
  });
  return () => [
    heading({
      title: "Subscriptions",
      about: "A durable subscription keeps a topic's messages while its client is away.",
    }),
    list(),
  ];
}
