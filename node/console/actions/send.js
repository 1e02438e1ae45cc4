// Sends one text message.

import { h } from "../lib/dom.js";
import { checkbox, field } from "../ui/controls.js";
import { named } from "../ui/parts.js";
import { act } from "./act.js";
import { ask } from "./ask.js";

/** @param {string} destination With its scheme. */
export function send(destination) {
  ask({
    title: "Send a message",
    text: ["A text message to ", h("strong", {}, named(destination)), "."],
    verb: "Send",
    fields: [
      field("Body", "text", { rows: 5, class: "mono" }),
      field("Properties", "properties", { rows: 2, class: "mono", placeholder: "region=eu" }, PROPERTIES_HINT),
      h(
        "div.pair",
        {},
        field("Priority", "priority", { type: "number", min: 0, max: 9, placeholder: "4" }),
        field("Expires after (seconds)", "ttl", { type: "number", min: 1, max: 1e9, placeholder: "never" }),
        field("Correlation ID", "correlation_id"),
        field("Reply to", "reply_to"),
      ),
      checkbox("Persistent", { name: "persistent", checked: true }),
    ],
    run(query, entries) {
      const seconds = entries.number("ttl");
      const json = {
        destination,
        text: entries.text("text"),
        properties: readProperties(entries.text("properties")),
        persistent: entries.text("persistent") !== "",
        priority: entries.number("priority"),
        ttl_ms: seconds && seconds * 1000,
        correlation_id: entries.text("correlation_id") || undefined,
        reply_to: entries.text("reply_to") || undefined,
      };
      return act("POST", ["messages"], { query, json }, ({ detail }) => ["Sent ", named(detail), "."]);
    },
  });
}

const PROPERTIES_HINT = 'One name=value a line. 7 is a number, true a boolean, and "7" a text.';

/** @param {string} text */
function readProperties(text) {
  const entries = text.split("\n").flatMap((line, index) => {
    if (!line.trim()) return [];
    const [, name, value] = /^([^=]+)=(.*)$/s.exec(line.trim()) ?? [];
    if (!name) throw new Error(`line ${index + 1} of the properties is not name=value`);
    return [[name.trim(), readValue(value.trim())]];
  });
  return Object.fromEntries(entries);
}

/** A number is one only if it would be written back the same, so "007" and long ids stay texts. @param {string} text */
function readValue(text) {
  if (text === "true" || text === "false") return text === "true";
  if (Number.isFinite(Number(text)) && String(Number(text)) === text) return Number(text);
  return /^".*"$/s.test(text) ? text.slice(1, -1) : text;
}
