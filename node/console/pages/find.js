// Finds a message anywhere in the broker.

import * as views from "../api/views.js";
import { h } from "../lib/dom.js";
import { amend, param } from "../lib/place.js";
import { COLUMNS, messageList } from "../panels/messages.js";
import { homeOf } from "../panels/whereabouts.js";
import { choice, form, searchBox } from "../ui/controls.js";
import { empty, heading } from "../ui/parts.js";

const WAYS = { id: "Message ID", property: "Property", selector: "Selector" };
const EXAMPLES = {
  id: "ID:host-41234-1700000000000-1:1:1:1:7",
  property: "orderId=4711",
  selector: "JMSCorrelationID = 'c-42' AND total > 100",
};

const way = () => (Object.hasOwn(WAYS, param("by")) ? /** @type {keyof typeof WAYS} */ (param("by")) : "id");

/** The way to look for what was typed with no way named. @param {string} text */
export function guessWay(text) {
  if (/^[^\s=<>'(]+=[^']*$/.test(text)) return "property";
  return /[=<>']|\s(IS|IN|BETWEEN)\b/i.test(text) ? "selector" : "id";
}

function question() {
  const box = { name: "for", value: param("for"), class: "mono", placeholder: EXAMPLES[way()], required: true };
  return form(
    { class: "row" },
    (entries) => amend({ for: entries.text("for").trim(), after: null }),
    choice("segments", WAYS, way(), (by) => amend({ by, for: null, after: null })),
    searchBox(WAYS[way()], box),
    h("button.button.primary", {}, "Find"),
  );
}

/** @type {import("../shell/routes.js").Page} */
export function find(feeds) {
  const results = messageList(feeds, {
    load: views.messages,
    query: () => (param("for") ? { [way()]: param("for") } : null),
    columns: [COLUMNS.id, { title: "Where", kind: "text", cell: homeOf }, COLUMNS.state, COLUMNS.body, COLUMNS.arrived],
    form: question,
    empty: () =>
      param("for")
        ? empty(
            "search",
            "Not in this broker",
            "It was consumed or deleted, it expired, a bridge took it to another broker, or it never came.",
          )
        : empty(
            "search",
            "Where is it now?",
            "Ready, in flight and to whom, scheduled, dead, in a transaction, or on a bridge.",
          ),
  });
  return () => [
    heading({ title: "Find a message", about: "Searches every queue, subscription, schedule and transaction." }),
    results(),
  ];
}
