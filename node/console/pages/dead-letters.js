// Triage: dead letters grouped by where and why they died, and the messages of one group.

import { download, remove, replay } from "../actions/messages.js";
import * as views from "../api/views.js";
import { h } from "../lib/dom.js";
import { bytes, count, plural, relative } from "../lib/format.js";
import { href, param } from "../lib/place.js";
import { browser } from "../panels/browser.js";
import { selected } from "../panels/messages.js";
import { button, iconButton } from "../ui/controls.js";
import { destinationLink, linkTo } from "../ui/links.js";
import { card, empty, heading, link, loaded, named, notice } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { DeadGroup } from "../api/types.js" */

const GROUPS = 200;

/** @param {DeadGroup} group */
const placeOf = ({ queue, origin, cause }) => href(["dead-letters", queue, origin, cause]);

/** @param {DeadGroup} group */
function controls(group) {
  const { queue, origin, cause } = group;
  return h(
    "div.row",
    {},
    h("a.button", { href: placeOf(group) }, "Inspect"),

    button("replay", "Replay", () => replay({ queue }, { origin, cause })),
    button(null, "Delete", () => remove({ queue }, { origin, cause }), { class: "danger" }),
  );
}

/** @param {{groups: DeadGroup[], complete: boolean}} answer */
function groups({ groups, complete }) {
  if (!groups.length)
    return empty(
      "check",
      "No dead letters",
      "A message that is rejected, expires or fails too often is grouped here by origin and cause.",
    );
  return [
    !complete && notice("plain", null, "There are too many to read at once, so these counts are lower bounds."),
    groups.length > GROUPS &&
      notice("plain", null, `These are the largest ${GROUPS} of ${count(groups.length)} groups.`),
    table(
      [
        {
          title: "Died in",
          kind: "wide",
          cell: (row) => [destinationLink(row.origin), h("small", {}, "now in ", named(row.queue))],
        },
        { title: "Cause", kind: "prose", cell: (row) => named(row.cause) },
        {
          title: "Messages",
          kind: "number",
          cell: (row) => [h("strong", {}, count(row.count)), h("small", {}, bytes(row.bytes))],
        },
        {
          title: "Latest",
          kind: "number",
          cell: (row) => [relative(row.newest_ms), h("small", {}, `first ${relative(row.oldest_ms)}`)],
        },
        { title: "Actions", kind: "snug", cell: controls },
      ],
      groups.slice(0, GROUPS),
      placeOf,
    ),
  ];
}

/** @type {import("../shell/routes.js").Page} */
export function deadLetters(feeds) {
  const feed = feeds.once((signal) => views.deadLetters({ queue: param("queue") }, signal));
  return () => {
    const total = feed.data?.groups.reduce((sum, group) => sum + group.count, 0);
    const scope = param("queue") && [
      "Only those in ",
      linkTo({ queue: param("queue") }),
      ". ",
      link(href(["dead-letters"]), "Show all"),
    ];
    const tools = h(
      "div.row",
      {},
      !!total && h("span.faint", {}, plural(total, "message")),
      iconButton("refresh", "Refresh", () => feed.refresh()),
    );
    return [
      heading({ title: "Dead letters", about: scope || "Mend the cause, then replay them to where they died." }),
      card("By origin and cause", tools, loaded(feed, groups)),
    ];
  };
}

/** @type {import("../shell/routes.js").Page} */
export function deadGroup(feeds, queue, origin, cause) {
  const messages = browser(feeds, { queue }, { origin, cause });
  const save = button("download", "Export", () => download({ queue }, { origin, cause, ...selected() }));
  const about = [named(cause), " · now in ", linkTo({ queue })];
  return () => [
    heading({ title: ["Died in ", named(origin)], about, trail: [[href(["dead-letters"]), "Dead letters"]] }, save),
    messages(),
  ];
}
