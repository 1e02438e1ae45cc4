// The consumers of a queue, a subscription or a connection.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { connectionLink, destinationLink } from "../ui/links.js";
import { amount, badge, empty, gauge, named, selectorCode } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Consumer } from "../api/types.js" */

/** @type {Record<string, string | undefined>} */
const PROTOCOLS = {
  openwire: "OpenWire",
  amqp: "AMQP 0-9-1",
  amqp10: "AMQP 1.0",
  stomp: "STOMP",
  mqtt: "MQTT",
  grpc: "gRPC",
  bridge: "Bridge",
};

/** @param {string} protocol */
export const protocolName = (protocol) => PROTOCOLS[protocol] ?? protocol;

/** @param {Consumer} consumer */
function traits({ full, exclusive, browser, bridge, priority }) {
  return h(
    "div.row",
    {},
    full ? badge("warn", "Full") : badge("good", "Has room"),
    exclusive && badge("plain", "Exclusive"),
    browser && badge("plain", "Browser"),
    bridge && badge("plain", "Bridge"),
    priority !== 0 && badge("plain", `Priority ${priority}`),
  );
}

/** @param {Consumer} consumer */
function load({ unacked, prefetch }) {
  // Protocols without a limit give the largest number that they have.
  if (prefetch >= 2 ** 31 - 1) return [count(unacked), h("span.faint", {}, " / no limit")];
  return [count(unacked), h("span.faint", {}, ` / ${count(prefetch)}`), prefetch > 0 && gauge(unacked, prefetch)];
}

/** @param {Consumer[]} consumers @param {"connection" | "destination"} differing What tells them apart here. */
export function consumerTable(consumers, differing) {
  if (!consumers.length)
    return empty("connection", "No consumers", "Each one appears here with its selector and what it holds.");
  /** @param {Consumer} row */
  const client = (row) => [
    connectionLink(row.connection, row.address),
    h("small", {}, named(row.client_id ?? row.name)),
  ];
  const isOwn = differing === "destination";
  return table(
    [
      isOwn && { title: "Destination", kind: "wide", cell: (row) => destinationLink(row.destination) },
      !isOwn && { title: "Connection", kind: "wide", cell: client },
      !isOwn && { title: "Protocol", cell: (row) => protocolName(row.protocol) },
      !isOwn && { title: "User", kind: "text", cell: (row) => named(row.user) },
      { title: "Selector", kind: "prose", cell: (row) => selectorCode(row.selector) },
      { title: "State", cell: traits },
      { title: "Unacknowledged / prefetch", kind: "number", cell: load },
      { title: "Delivered", kind: "number", cell: (row) => amount(row.delivered) },
    ],
    consumers,
    (row) => `${row.connection} ${row.name}`,
  );
}
