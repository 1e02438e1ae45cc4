// One message: where it is, what it says, and its headers and properties.

import { cancel, move, remove, replay } from "../actions/messages.js";
import * as views from "../api/views.js";
import { h } from "../lib/dom.js";
import { bytes, count, visible } from "../lib/format.js";
import { href } from "../lib/place.js";
import { bodyCard } from "../panels/body.js";
import { whereabouts } from "../panels/whereabouts.js";
import { button } from "../ui/controls.js";
import { destinationLink, exchangeLink, nameOf, placeOf, whereIs } from "../ui/links.js";
import { card, code, empty, facts, heading, loaded, named, time } from "../ui/parts.js";

/** @import { Message } from "../api/types.js" */

/** @param {Message} message */
function headers(message) {
  /** @template T @param {string} label @param {T | null} value @param {(value: T) => import("../lib/dom.js").Child} show @returns {[string, import("../lib/dom.js").Child] | false} */
  const given = (label, value, show) => value !== null && [label, show(value)];
  return facts([
    message.exchange === null && ["Sent to", destinationLink(message.destination)],
    message.original_destination !== message.destination &&
      given("First sent to", message.original_destination, destinationLink),
    given("Exchange", message.exchange, exchangeLink),
    given("Routing key", message.routing_key, code),
    given("Sent", message.timestamp_ms, time),
    given("Arrived", message.arrived_ms, time),
    given("Due", message.due_ms, time),
    given("Repeats left", message.repeats_left, (left) => (left < 0 ? "endless" : count(left))),
    ["Expires", message.expires_ms === null ? "never" : time(message.expires_ms)],
    ["Delivery", message.persistent ? "persistent" : "non-persistent"],
    ["Priority", String(message.priority)],
    ["Redeliveries", count(message.redeliveries)],
    given("Correlation ID", message.correlation_id, code),
    given("Reply to", message.reply_to, destinationLink),
    given("Type", message.type, code),
    given("Group", message.group, code),
    given("User", message.user, named),
    message.path.length > 0 && ["Came through", named(message.path.join(" → "))],
    ["Size", `${bytes(message.bytes)}, ${message.body.kind}`],
  ]);
}

/** @param {Message} message */
function properties(message) {
  const all = Object.entries(message.properties);
  if (!all.length) return empty("audit", "No properties", "Its sender set none.");
  /** @param {unknown} value */
  const shown = (value) =>
    typeof value === "string"
      ? h("code", {}, h("bdi", {}, visible(value)))
      : h("code.json-atom", {}, visible(JSON.stringify(value)));
  return facts(all.map(([name, value]) => [named(name), shown(value)]));
}

/** Only a message that nobody holds can be changed. @param {Message} message */
function controls(message) {
  const [where, choice] = [whereIs(message), { keys: [message.key] }];
  if (message.state === "scheduled")
    return button("remove", "Cancel schedule", () => cancel(choice), { class: "danger" });
  if (!where || !["ready", "dead"].includes(message.state)) return null;
  return [
    message.death && button("replay", "Replay", () => replay(where, choice), { class: "primary" }),
    button("move", "Move", () => move(where, choice)),
    button("remove", "Delete", () => remove(where, choice), { class: "danger" }),
  ];
}

/** @type {import("../shell/routes.js").Page} */
export function message(feeds, key) {
  /** Kept to say which message it was, after it has left. @type {Message | undefined} */
  let last;
  const feed = feeds.once(async (signal) => (last = await views.message(key)(signal)));
  const gone = () => {
    const find = last?.id && h("a.button", { href: href(["messages"], { by: "id", for: last.id }) }, "Find it");
    return empty("message", "This message has left", "It was consumed, moved or deleted, or it expired.", find);
  };
  return () => {
    const where = last && whereIs(last);
    /** @type {[string, string][] | undefined} */
    const trail = where ? [[placeOf(where), nameOf(where)]] : undefined;
    const refresh = button("refresh", "Refresh", () => feed.refresh());
    return [
      heading({ title: "Message", trail, about: last && code(last.id) }, feed.data && [refresh, controls(feed.data)]),
      feed.error?.status === 404
        ? h("section.card", {}, gone())
        : loaded(feed, (message) => [
            whereabouts(message),
            bodyCard(message),
            h(
              "div.columns",
              {},
              card("Headers", null, headers(message)),
              card("Properties", null, properties(message)),
            ),
          ]),
    ];
  };
}
