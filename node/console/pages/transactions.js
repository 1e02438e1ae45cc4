// XA transactions that were prepared and wait for their outcome.

import { decide } from "../actions/broker.js";
import { isAdmin } from "../api/session.js";
import * as views from "../api/views.js";
import { h } from "../lib/dom.js";
import { bytes, moment, plural, relative } from "../lib/format.js";
import { button } from "../ui/controls.js";
import { amount, card, code, empty, heading, loaded, named } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Transaction } from "../api/types.js" */

/** @param {Transaction} row */
const controls = (row) =>
  h(
    "div.row",
    {},
    button(null, "Commit", () => decide(row, "commit")),
    button(null, "Roll back", () => decide(row, "rollback"), { class: "danger" }),
  );

/** @param {Transaction[]} rows */
function list(rows) {
  if (!rows.length)
    return empty(
      "transaction",
      "No prepared transactions",
      "One stays here only if its transaction manager went away between the two phases.",
    );
  return table(
    [
      {
        title: "Global ID",
        kind: "wide",
        cell: ({ xid }) => [code(xid.global), h("small", {}, `format ${xid.format}, branch `, code(xid.branch))],
      },
      { title: "Prepared", cell: (row) => [moment(row.prepared_ms), h("small", {}, relative(row.prepared_ms))] },
      { title: "Destinations", kind: "wide", cell: (row) => named(row.destinations.join(", ")) },
      { title: "Sends", kind: "number", cell: (row) => amount(row.sends) },
      { title: "Acknowledgements", kind: "number", cell: (row) => amount(row.settlements) },
      { title: "Size", kind: "number", cell: (row) => amount(row.bytes, bytes) },
      isAdmin() && { title: "Actions", kind: "snug", cell: controls },
    ],
    rows,
    (row) => row.id,
  );
}

/** @type {import("../shell/routes.js").Page} */
export function transactions(feeds) {
  const feed = feeds.live(views.transactions);
  return () => [
    heading({
      title: "Prepared transactions",
      about: "XA transactions that wait for their manager to commit or roll back.",
    }),
    card("In doubt", feed.data && h("span.faint", {}, plural(feed.data.length, "transaction")), loaded(feed, list)),
  ];
}
