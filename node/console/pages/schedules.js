// Messages that wait for their time.

import { cancel } from "../actions/messages.js";
import * as views from "../api/views.js";
import { h } from "../lib/dom.js";
import { count, moment, relative } from "../lib/format.js";
import { param } from "../lib/place.js";
import { COLUMNS, messageList, selected, selectorForm } from "../panels/messages.js";
import { button } from "../ui/controls.js";
import { destinationLink } from "../ui/links.js";
import { empty, heading, none } from "../ui/parts.js";

/** @import { Message } from "../api/types.js" */

/** @param {Message[]} chosen */
function actions(chosen) {
  const choice = chosen.length ? { keys: chosen.map(({ key }) => key) } : selected();
  const which = chosen.length ? `${chosen.length} chosen` : param("selector") ? "matching" : "all";
  return button("remove", `Cancel ${which}`, () => cancel(choice), { class: "danger" });
}

/** @type {import("../shell/routes.js").Page} */
export function schedules(feeds) {
  const list = messageList(feeds, {
    load: views.schedules,
    query: selected,
    columns: [
      COLUMNS.id,
      { title: "For", kind: "text", cell: (row) => destinationLink(row.destination) },
      {
        title: "Due",
        cell: ({ due_ms }) => (due_ms === null ? none : [moment(due_ms), h("small", {}, relative(due_ms))]),
      },
      {
        title: "Repeats",
        kind: "number",
        cell: ({ repeats_left: left }) => (!left ? none : left < 0 ? "endless" : count(left)),
      },
      COLUMNS.body,
    ],
    form: selectorForm,
    actions,
    empty: () =>
      param("selector")
        ? empty("search", "No schedule matches", "Every scheduled message was looked at.")
        : empty(
            "schedule",
            "Nothing is scheduled",
            "A message that is sent with a delay, a period or a cron entry waits here.",
          ),
  });
  return () => [heading({ title: "Schedules", about: "Messages that wait for their time, the next first." }), list()];
}
