// What can be done to some messages: move, delete, replay, export, and cancel their schedules.

import { address, call } from "../api/http.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { field } from "../ui/controls.js";
import { nameOf } from "../ui/links.js";
import { code, named } from "../ui/parts.js";
import { act, counted } from "./act.js";
import { ask } from "./ask.js";

/** @import { Filter, Where } from "../api/types.js" */
/** @import { Entries } from "../ui/controls.js" */
/** @typedef {Filter & {keys?: string[]}} Choice Nothing chosen means all. */

/** @param {Choice} choice */
function describe({ keys, selector, origin, cause }) {
  if (keys) return keys.length === 1 ? "this message" : `these ${plural(keys.length, "message")}`;
  return [
    "all messages",
    origin !== undefined && [" from ", h("strong", {}, named(origin))],
    cause !== undefined && [" that died of “", named(cause), "”"],
    selector && [" matching ", code(selector)],
  ];
}

/** @param {Where} where */
const place = (where) => h("strong", {}, named(nameOf(where)));

/** @param {Choice} choice */
function pace({ keys }) {
  const number = { type: "number", min: 1, max: 1e9 };
  return (
    !keys &&
    h(
      "div.pair",
      {},
      field("At most", "limit", { ...number, placeholder: "all" }),
      field("Messages a second", "rate", { ...number, placeholder: "full speed" }),
    )
  );
}

/**
 * The dry run and the real one, which differ in nothing else.
 * @param {string[]} path @param {string} done @param {(entries: Entries) => object | false} order
 * @returns {Pick<import("./ask.js").Question, "rehearse" | "run">}
 */
function runs(path, done, order) {
  /** @param {Entries} entries */
  const json = (entries) => ({ ...order(entries), limit: entries.number("limit"), rate: entries.number("rate") });
  return {
    rehearse: (entries, signal) =>
      order(entries) && call("POST", path, { json: { ...json(entries), dry_run: true }, signal }),
    run: (query, entries) => act("POST", path, { query, json: json(entries) }, counted(done)),
  };
}

/** @param {Where} where @param {Choice} choice */
export function move(where, choice) {
  /** @param {Entries} entries */
  const order = (entries) => entries.text("to").trim() !== "" && { ...where, ...choice, to: entries.text("to").trim() };
  ask({
    title: "Move messages",
    text: ["Moves ", describe(choice), " out of ", place(where), "."],
    verb: "Move",
    isDestructive: true,
    fields: [field("To queue", "to", { required: true, pattern: ".*\\S.*" }), pace(choice)],
    ...runs(["messages", "move"], "Moved", order),
  });
}

/** @param {Where} where @param {Choice} choice */
export function remove(where, choice) {
  ask({
    title: "Delete messages",
    text: ["Deletes ", describe(choice), " in ", place(where), ". This cannot be undone."],
    verb: "Delete",
    isDestructive: true,
    ...runs(["messages", "delete"], "Deleted", () => ({ ...where, ...choice })),
  });
}

/** @param {Where} where @param {Choice} choice */
export function replay(where, choice) {
  ask({
    title: "Replay dead letters",
    text: ["Takes ", describe(choice), " out of ", place(where), ", and returns each to where it died."],
    verb: "Replay",
    isDestructive: true,
    fields: pace(choice),
    ...runs(["messages", "replay"], "Replayed", () => ({ ...where, ...choice })),
  });
}

/** @param {Choice} choice */
export function cancel(choice) {
  const all = !choice.keys && !choice.selector;
  ask({
    title: "Cancel schedules",
    text: ["Cancels the delivery of ", describe(choice), ", with every repeat. This cannot be undone."],
    verb: "Cancel schedules",
    isDestructive: true,
    ...runs(["schedules", "cancel"], "Cancelled", () => ({ ...choice, all })),
  });
}

/** @param {Where} where @param {Filter} filter */
export function download(where, filter) {
  ask({
    title: "Export messages",
    text: ["Saves ", describe(filter), " in ", place(where), " as JSON Lines, which Import reads. The messages stay."],
    verb: "Export",
    async run(query) {
      const href = address(["messages", "export"], { ...where, ...filter, ...query });
      Object.assign(document.createElement("a"), { href, download: "" }).click();
    },
  });
}
