// A page of messages, which holds still while it is read, and of which some can be chosen.

import { h } from "../lib/dom.js";
import { bytes, count, plural } from "../lib/format.js";
import { amend, href, param, queryString } from "../lib/place.js";
import { redraw } from "../lib/screen.js";
import { form, iconButton, searchBox } from "../ui/controls.js";
import { cursorPager } from "../ui/cursor.js";
import { code, empty, link, loaded, named, none, time } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { holderOf, messageBadge } from "./whereabouts.js";

/** @import { Message, Messages } from "../api/types.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Query } from "../lib/place.js" */
/** @import { Column } from "../ui/table.js" */

const PAGE_ROWS = 25;
/** The broker searches for a short while at a time. After this many empty answers the user is asked whether to go on. */
const ROUNDS = 5;

/** @param {Message} message */
function preview({ body }) {
  if (body.content && body.encoding !== "base64") return code(body.content.replace(/\s+/g, " "));
  return h("span.faint", {}, body.kind === "empty" || body.content === "" ? "empty" : `${body.kind}, not text`);
}

/** @satisfies {Record<string, Column<Message>>} */
export const COLUMNS = {
  id: {
    title: "Message ID",
    kind: "id",
    cell: (row) => h("code", {}, link(href(["messages", row.key]), row.id || "(no id)")),
  },
  state: { title: "State", cell: (row) => [messageBadge(row), row.holder && h("small", {}, holderOf(row))] },
  body: {
    title: "Body",
    kind: "wide",
    cell: (row) => [preview(row), row.death && h("small", {}, named(row.death.cause))],
  },
  arrived: { title: "Arrived", cell: (row) => (row.arrived_ms === null ? none : time(row.arrived_ms)) },
  priority: { title: "Priority", kind: "number", cell: (row) => String(row.priority) },
  size: { title: "Size", kind: "number", cell: (row) => bytes(row.bytes) },
};

/** The selector in the address, as a filter. */
export const selected = () => (param("selector") ? { selector: param("selector") } : {});

export function selectorForm() {
  const box = {
    name: "selector",
    value: param("selector"),
    class: "mono",
    placeholder: "region = 'eu' AND JMSPriority > 4",
  };
  return form(
    { class: "row" },
    (entries) => amend({ selector: entries.text("selector").trim(), after: null }),
    searchBox("Selector", box),
    h("button.button", {}, "Filter"),
  );
}

/**
 * @param {import("../lib/feed.js").Feeds} feeds
 * @param {object} list
 * @param {(query: Query, signal: AbortSignal) => Promise<Messages>} list.load
 * @param {() => Query | null} list.query Null while there is nothing to ask.
 * @param {Column<Message>[]} list.columns
 * @param {() => Child} list.form
 * @param {() => Child} list.empty
 * @param {(chosen: Message[], shown: Message[]) => Child} [list.actions] With it, messages can be chosen.
 * @returns {() => Child}
 */
export function messageList(feeds, { load, query, columns, form, empty: nothing, actions }) {
  const question = () => queryString({ ...query(), after: param("after") });
  /** @type {Set<string>} */
  const keys = new Set();
  const pager = cursorPager();
  const feed = feeds.once(async (signal) => {
    const [asked, filter] = [question(), query()];
    /** @type {Messages} */
    let answer = { messages: [], next: filter && param("after"), scanned: 0 };
    for (let round = 0; round < ROUNDS && answer.next !== null && !answer.messages.length; round++) {
      const more = await load({ ...filter, after: answer.next, limit: PAGE_ROWS }, signal);
      answer = { ...more, scanned: answer.scanned + more.scanned };
    }
    return { ...answer, asked };
  });

  /** @param {string} label @param {Message[]} messages */
  function box(label, messages) {
    const checked = messages.every(({ key }) => keys.has(key));
    const onchange = () => {
      for (const { key } of messages) keys[checked ? "delete" : "add"](key);
      redraw();
    };
    return h("input", { type: "checkbox", "aria-label": label, checked, onchange });
  }

  /** @param {Messages} answer */
  function rows({ messages, next, scanned }) {
    if (!messages.length && next === null && !param("after")) return nothing();
    /** @type {Column<Message>} */
    const choose = {
      title: "Choose",
      kind: "snug",
      head: box("Choose all", messages),
      cell: (row) => box("Choose", [row]),
    };
    const rest =
      next === null
        ? "The list ends here."
        : `None of these ${count(scanned)} messages matches. The next page searches on.`;
    return [
      messages.length
        ? table([!!actions && choose, ...columns], messages, (row) => row.key)
        : empty("search", "No messages here", rest),
      pager(plural(messages.length, "message") + (next === null ? "" : " on this page"), next),
    ];
  }

  return () => {
    const data = feed.data?.asked === question() ? feed.data : undefined;
    const shown = data?.messages ?? [];
    const offered =
      actions &&
      shown.length > 0 &&
      actions(
        shown.filter(({ key }) => keys.has(key)),
        shown,
      );
    const tools = h("div.row", {}, offered, query() && iconButton("refresh", "Refresh", () => feed.refresh()));
    return h(
      "section.card",
      { "aria-label": "Messages" },
      h("header", {}, form(), tools),
      loaded({ data, error: feed.error }, rows),
    );
  };
}
