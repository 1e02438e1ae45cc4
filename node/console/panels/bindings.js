// The bindings of an exchange, or to a queue.

import * as views from "../api/views.js";
import { exchangeLink, linkTo } from "../ui/links.js";
import { listing } from "../ui/listing.js";
import { badge, code, empty } from "../ui/parts.js";

/** @import { Binding } from "../api/types.js" */

/** @param {Binding} binding */
const target = ({ target, target_type }) =>
  target_type === "queue" ? linkTo({ queue: target }) : [exchangeLink(target), " ", badge("plain", "Exchange")];

/** @param {import("../lib/feed.js").Feeds} feeds @param {{exchange: string} | {queue: string}} end */
export function bindings(feeds, end) {
  return listing(feeds, {
    noun: "binding",
    sort: "key",
    load: (query, signal) => views.bindings({ ...query, ...end }, signal),
    key: (row) => JSON.stringify(row),
    columns: [
      "queue" in end
        ? { title: "From exchange", kind: "wide", sort: "exchange", cell: (row) => exchangeLink(row.exchange) }
        : { title: "To", kind: "wide", sort: "target", cell: target },
      { title: "Routing key", kind: "wide", sort: "key", cell: (row) => code(row.key) },
      {
        title: "Arguments",
        kind: "wide",
        cell: (row) => code(Object.keys(row.arguments).length ? JSON.stringify(row.arguments) : null),
      },
    ],
    empty: () => empty("exchange", "No bindings", "AMQP clients bind queues to exchanges."),
  });
}
