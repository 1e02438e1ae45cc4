// Tables, with headings that sort, and the bar that pages through them.

import { h } from "../lib/dom.js";
import { iconButton } from "./controls.js";
import { icon } from "./icons.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => Child} cell
 * @property {"number" | "text" | "wide" | "id" | "prose" | "snug"} [kind] "snug" is for controls, and hides the title.
 * @property {Child} [head] In place of the title.
 * @property {string} [sort] The API's name for the field.
 */
/** @typedef {{by: string, change: (by: string) => void}} Order "-" before a field's name means descending. */

/**
 * @template T
 * @param {(Column<T> | false)[]} offered
 * @param {T[]} rows
 * @param {(row: T) => string} key
 * @param {Order} [order]
 */
export function table(offered, rows, key, order) {
  const columns = offered.filter((column) => column !== false);
  /** @param {T} row */
  const line = (row) =>
    h(
      "tr",
      { key: key(row) },
      columns.map(({ cell, kind }) => h("td", { class: kind }, cell(row))),
    );
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      columns.map((column) => title(column, order)),
    ),
  );
  return h("div.scroller", {}, h("table", {}, head, h("tbody", {}, rows.map(line))));
}

/** @param {Column<any>} column @param {Order} [order] */
function title({ title, kind, head, sort }, order) {
  const props = { scope: "col", class: kind };
  if (!sort || !order) return h("th", props, head ?? h("span", { class: kind === "snug" && "unseen" }, title));
  const [up, down] = [order.by === sort, order.by === `-${sort}`];
  // Of figures, the largest are wanted first.
  const next = up || (!down && kind === "number") ? `-${sort}` : sort;
  return h(
    "th",
    { ...props, "aria-sort": up ? "ascending" : down && "descending" },
    h("button", { type: "button", onclick: () => order.change(next) }, title, (up || down) && icon(up ? "up" : "down")),
  );
}

/** @param {Child} summary @param {(() => void) | false} back @param {(() => void) | false} on */
export function pager(summary, back, on) {
  const buttons = [
    iconButton("left", "Previous page", () => back && back(), { disabled: !back }),
    iconButton("right", "Next page", () => on && on(), { disabled: !on }),
  ];
  return h("footer.pager", {}, h("span", {}, summary), (back || on) && h("div.row", {}, buttons));
}
