// The clients that are connected, and one of them with its consumers.

import { disconnect } from "../actions/broker.js";
import { isAdmin } from "../api/session.js";
import * as views from "../api/views.js";
import { h } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { href } from "../lib/place.js";
import { consumerTable, protocolName } from "../panels/consumers.js";
import { button } from "../ui/controls.js";
import { connectionLink } from "../ui/links.js";
import { listing } from "../ui/listing.js";
import { amount, badge, card, empty, facts, figure, heading, loaded, named } from "../ui/parts.js";

/** @import { Connection, Consumers } from "../api/types.js" */

/** @type {import("../shell/routes.js").Page} */
export function connections(feeds) {
  const list = listing(feeds, {
    noun: "connection",
    sort: "-age_ms",
    load: views.connections,
    key: (row) => row.id,
    columns: [
      {
        title: "Address",
        sort: "address",
        cell: (row) => [
          connectionLink(row.id, row.address),
          (row.held_sends > 0 || row.waits_for_memory) && [" ", badge("bad", "Held")],
        ],
      },
      { title: "Client", kind: "wide", sort: "name", cell: (row) => named(row.client_id ?? row.name) },
      { title: "User", kind: "text", sort: "user", cell: (row) => named(row.user) },
      { title: "Protocol", sort: "protocol", cell: (row) => badge("plain", protocolName(row.protocol)) },
      { title: "Consumers", kind: "number", sort: "consumers", cell: (row) => amount(row.consumers) },
      { title: "Producers", kind: "number", sort: "producers", cell: (row) => amount(row.producers) },
      { title: "Unacknowledged", kind: "number", sort: "unacked", cell: (row) => amount(row.unacked) },
      { title: "Age", kind: "number", sort: "age_ms", cell: (row) => duration(row.age_ms) },
    ],
    empty: () =>
      empty("connection", "No connections", "Clients of every protocol appear here, whichever node they came to."),
  });
  return () => [heading({ title: "Connections" }), list()];
}

/** @param {Connection & Consumers} client */
const details = (client) => [
  h(
    "div.figures",
    {},
    figure("Unacknowledged", count(client.unacked), "delivered to it"),
    figure("Consumers", count(client.consumers), "open now"),
    figure("Producers", count(client.producers), "open now"),
    figure("Transactions", count(client.transactions), "not yet committed"),
    figure("Held sends", count(client.held_sends), "waiting for room", { tone: client.held_sends > 0 && "bad" }),
  ),
  card("Consumers", null, consumerTable(client.consumer_list, "destination")),
  card(
    "Client",
    null,
    facts([
      ["Protocol", protocolName(client.protocol)],
      ["User", named(client.user)],
      ["Client ID", named(client.client_id)],
      ["Name", named(client.name)],
      ["Connected for", duration(client.age_ms)],
    ]),
  ),
];

/** @type {import("../shell/routes.js").Page} */
export function connection(feeds, id) {
  const feed = feeds.live(views.connection(id));
  return () => {
    const client = feed.data;
    const close =
      client && isAdmin() && button("close", "Close connection", () => disconnect(client), { class: "danger" });
    return [
      heading(
        { title: named(client?.address ?? "Connection"), trail: [[href(["connections"]), "Connections"]] },
        close,
      ),
      feed.error?.status === 404
        ? h(
            "section.card",
            {},
            empty(
              "connection",
              "This connection has closed",
              "If its client came back, it is in the list under a new address.",
            ),
          )
        : loaded(feed, details),
    ];
  };
}
