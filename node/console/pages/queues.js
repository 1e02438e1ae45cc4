// All queues.

import { create } from "../actions/backlogs.js";
import { isAdmin } from "../api/session.js";
import * as views from "../api/views.js";
import { COLUMNS, isStuckOnly, stuckFilter } from "../panels/backlog.js";
import { button } from "../ui/controls.js";
import { linkTo } from "../ui/links.js";
import { listing } from "../ui/listing.js";
import { badge, empty, heading } from "../ui/parts.js";

/** @type {import("../shell/routes.js").Page} */
export function queues(feeds) {
  const list = listing(feeds, {
    noun: "queue",
    load: (query, signal) => views.queues({ ...query, stuck: isStuckOnly() }, signal),
    key: (row) => `${row.temporary} ${row.name}`,
    columns: [
      {
        title: "Name",
        kind: "wide",
        sort: "name",
        cell: (row) => [row.temporary && [badge("plain", "Temporary"), " "], linkTo({ queue: row.name })],
      },
      ...Object.values(COLUMNS),
    ],
    filters: stuckFilter,
    empty: () =>
      isStuckOnly()
        ? empty("check", "Nothing is stuck", "Every queue is empty or moving.")
        : empty("queue", "No queues yet", "A queue appears when a client first uses it."),
  });
  return () => [
    heading({ title: "Queues" }, isAdmin() && button("plus", "New queue", create, { class: "primary" })),
    list(),
  ];
}
