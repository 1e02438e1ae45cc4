// AMQP's exchanges, and the bindings of one.

import * as views from "../api/views.js";
import { h } from "../lib/dom.js";
import { href } from "../lib/place.js";
import { bindings } from "../panels/bindings.js";
import { exchangeLink } from "../ui/links.js";
import { listing } from "../ui/listing.js";
import { amount, badge, empty, heading, named, none } from "../ui/parts.js";

/** @param {import("../api/types.js").Exchange} exchange */
function traits({ durable, auto_delete, internal }) {
  const labels = [durable ? "Durable" : "Transient", auto_delete && "Auto-delete", internal && "Internal"];
  return h(
    "div.row",
    {},
    labels.map((label) => label && badge("plain", label)),
  );
}

/** @type {import("../shell/routes.js").Page} */
export function exchanges(feeds) {
  const list = listing(feeds, {
    noun: "exchange",
    load: views.exchanges,
    key: (row) => row.name,
    columns: [
      { title: "Name", kind: "wide", sort: "name", cell: (row) => exchangeLink(row.name) },
      { title: "Type", sort: "type", cell: (row) => row.type },
      { title: "Features", cell: traits },
      {
        title: "Alternate",
        kind: "text",
        cell: (row) => (row.alternate === null ? none : exchangeLink(row.alternate)),
      },
      { title: "Bindings", kind: "number", sort: "bindings", cell: (row) => amount(row.bindings) },
    ],
    empty: () => empty("exchange", "No exchanges", "An exchange appears when an AMQP client declares it."),
  });
  return () => [
    heading({ title: "Exchanges", about: "An exchange routes AMQP messages to queues by its bindings." }),
    list(),
  ];
}

/** @type {import("../shell/routes.js").Page} */
export function exchange(feeds, name) {
  const list = bindings(feeds, { exchange: name });
  return () => [heading({ title: named(name), trail: [[href(["exchanges"]), "Exchanges"]] }), list()];
}
