// What can be done to a whole queue or durable subscription.

import { call } from "../api/http.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { go, href } from "../lib/place.js";
import { field } from "../ui/controls.js";
import { nameOf, placeOf } from "../ui/links.js";
import { named } from "../ui/parts.js";
import { act, counted } from "./act.js";
import { ask } from "./ask.js";

/** @import { Backlog, Where } from "../api/types.js" */

/** @param {Where} where */
function about(where) {
  const name = h("strong", {}, named(nameOf(where)));
  return "queue" in where
    ? { name, noun: "queue", path: ["queues", where.queue] }
    : { name, noun: "subscription", path: ["subscriptions", where.client_id, where.subscription] };
}

export function create() {
  ask({
    title: "New queue",
    text: "The policies that match its name apply to it.",
    verb: "Create",
    fields: field("Name", "name", { required: true, pattern: ".*\\S.*", placeholder: "orders.new" }),
    async run(query, entries) {
      const queue = entries.text("name").trim();
      await act("PUT", ["queues", queue], { query }, () => ["Created ", named(queue), "."]);
      go(placeOf({ queue }));
    },
  });
}

/** @param {Where} where */
export function pause(where) {
  const { name, noun, path } = about(where);
  ask({
    title: `Pause ${noun}`,
    text: [name, " goes on taking messages, but delivers none until it is resumed."],
    verb: "Pause",
    run: (query) => act("POST", [...path, "pause"], { query }, () => ["Paused ", name, "."]),
  });
}

/** @param {Where} where */
export function resume(where) {
  const { name, noun, path } = about(where);
  ask({
    title: `Resume ${noun}`,
    text: [name, " delivers its messages again."],
    verb: "Resume",
    run: (query) => act("POST", [...path, "resume"], { query }, () => ["Resumed ", name, "."]),
  });
}

/** @param {Where} where */
export function purge(where) {
  const { name, noun, path } = about(where);
  ask({
    title: `Purge ${noun}`,
    text: ["Deletes every message that is ready in ", name, ". This cannot be undone."],
    verb: "Purge",
    isDestructive: true,
    rehearse: (_, signal) => call("POST", [...path, "purge"], { query: { dry_run: true }, signal }),
    run: (query) => act("POST", [...path, "purge"], { query }, counted("Purged")),
  });
}

/** @param {Where} where @param {Backlog} backlog */
export function remove(where, { ready, in_flight }) {
  const { name, noun, path } = about(where);
  ask({
    title: `Delete ${noun}`,
    text: ["Deletes ", name, `, which holds ${plural(ready + in_flight, "message")}. This cannot be undone.`],
    verb: `Delete ${noun}`,
    isDestructive: true,
    async run(query) {
      await act("DELETE", path, { query }, () => ["Deleted ", name, "."]);
      go(href([path[0]]));
    },
  });
}

/** @param {Where} where */
export function upload(where) {
  const [dialog] = crypto.getRandomValues(new BigUint64Array(1));
  ask({
    title: "Import messages",
    text: ["Adds the messages of an exported file to ", about(where).name, "."],
    verb: "Import",
    fields: field("File", "file", { type: "file", required: true }),
    run(query, entries) {
      const file = entries.file("file");
      // Trying again after a failure adds only what is missing.
      const key = [dialog, file.size, file.lastModified].map((part) => part.toString(16)).join("-");
      const options = { query: { ...where, ...query, key }, file };
      return act("POST", ["messages", "import"], options, counted("Imported"));
    },
  });
}
