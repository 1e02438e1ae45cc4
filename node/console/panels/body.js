// A message's body: as it is, as indented JSON, or as bytes.

import { address } from "../api/http.js";
import { h } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { amend, param } from "../lib/place.js";
import { choice } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { card, empty, notice } from "../ui/parts.js";

/** @import { Body, Message } from "../api/types.js" */
/** @import { Child } from "../lib/dom.js" */

/** Limits that keep a large body from making the page slow. */
const TEXT_LENGTH = 200_000;
const JSON_LENGTH = 50_000;
const HEX_BYTES = 16_384;
const INDENT_LEVELS = 32;

/** Lays out the tokens as they were written: parsing would round numbers and drop repeated keys. @param {string} json */
function indented(json) {
  const tokens = json.match(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g) ?? [];
  let depth = 0;
  /** @param {number} step */
  const newLine = (step) => `\n${"  ".repeat(Math.min((depth += step), INDENT_LEVELS))}`;
  return tokens.map((token, index) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    if (token === ":") return ": ";
    const kind = tokens[index + 1] === ":" ? "key" : token.startsWith('"') ? "string" : "atom";
    return h("span", { class: `json-${kind}` }, visible(token));
  });
}

/** @param {string} text */
function isJson(text) {
  try {
    return text.length <= JSON_LENGTH && typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/** @param {Uint8Array} bytes */
function dump(bytes) {
  return Array.from({ length: Math.ceil(bytes.length / 16) }, (_, line) => {
    const row = [...bytes.subarray(16 * line, 16 * line + 16)];
    const hex = row.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const text = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·")).join("");
    return `${(16 * line).toString(16).padStart(4, "0")}  ${hex.padEnd(47)}  ${text}`;
  }).join("\n");
}

/** @param {Body} body @returns {Record<string, {content: Child, isCut: boolean}>} By label, the best first. */
function renderings({ content, encoding }) {
  if (!content) return {};
  const isBinary = encoding === "base64";
  const bytes = isBinary
    ? Uint8Array.from(atob(content), (byte) => byte.charCodeAt(0))
    : new TextEncoder().encode(content);
  return {
    ...(!isBinary && isJson(content) && { JSON: { content: indented(content), isCut: false } }),
    ...(!isBinary && {
      Text: { content: visible(content.slice(0, TEXT_LENGTH), true), isCut: content.length > TEXT_LENGTH },
    }),
    ...(encoding !== "json" && {
      Hex: { content: dump(bytes.subarray(0, HEX_BYTES)), isCut: bytes.length > HEX_BYTES },
    }),
  };
}

/** @type {WeakMap<Body, ReturnType<typeof renderings>>} */
const made = new WeakMap();

/** @param {Message} message */
export function bodyCard({ key, body }) {
  const ways = made.get(body) ?? renderings(body);
  made.set(body, ways);
  const labels = Object.keys(ways);
  const problem = body.error && notice("warn", "The body cannot be read.", visible(body.error));
  if (!labels.length) return card("Body", null, problem || empty("message", "Empty", "This message has no body."));
  const chosen = labels.includes(param("as")) ? param("as") : labels[0];
  return card(
    "Body",
    h(
      "div.row",
      {},
      labels.length > 1 &&
        choice("segments", Object.fromEntries(labels.map((label) => [label, label])), chosen, (as) => amend({ as })),
      h("a.button", { href: address(["messages", key, "body"]), download: true }, icon("download"), "Download"),
    ),
    problem,
    (body.truncated || ways[chosen].isCut) &&
      notice("plain", null, "This is the beginning. The download has all of it."),
    h("pre.body", { class: chosen === "Hex" && "hex", tabindex: 0 }, ways[chosen].content),
  );
}
