// The small pieces that pages are made of.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { icon } from "./icons.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Feed } from "../lib/feed.js" */
/** @import { IconName } from "./icons.js" */
/** @typedef {"plain" | "info" | "good" | "warn" | "bad"} Tone */

export const none = h("span.faint", {}, format.NONE);

/** What a client or a user wrote, kept from disturbing the text around it. @param {string | null | undefined} text */
export const named = (text) => (text ? h("bdi", { title: format.visible(text) }, format.visible(text)) : none);

/** @param {string | null | undefined} text */
export const code = (text) => (text ? h("code", {}, named(text)) : none);

/** As its client wrote it, without the mode that the STOMP gateway puts before it. @param {string | null} text */
export const selectorCode = (text) => code(text?.replace(/^convert_string_expressions:/, ""));

/** @param {string} address @param {string} text */
export const link = (address, text) => h("a", { href: address }, named(text));

/** Zeros recede, so that the other figures stand out. @param {number} value */
export const amount = (value, show = format.count) => h("span", { class: !value && "faint" }, show(value));

/** @param {number} ms Since 1970. */
export const time = (ms) => h("span", { title: format.relative(ms) }, format.moment(ms));

/** @param {Tone} tone @param {string} label @param {string} [title] */
export const badge = (tone, label, title) => h("span.badge", { class: tone, title }, label);

/** @param {number} value @param {number} max */
export const gauge = (value, max) => h("meter", { max, value, class: value >= max && "warn", "aria-hidden": "true" });

/** @param {{title: Child, about?: Child, trail?: [address: string, label: string][]}} what @param {Child[]} actions */
export function heading({ title, about, trail }, ...actions) {
  const steps = trail?.map(([address, label]) => [link(address, label), icon("right")]);
  return h(
    "div.heading",
    {},
    h(
      "div",
      {},
      steps && h("nav.trail", { "aria-label": "Breadcrumb" }, steps),
      h("h1", {}, title),
      about && h("p", {}, about),
    ),
    h("div.row", {}, actions),
  );
}

/** @param {string} title @param {Child} aside @param {Child[]} content */
export const card = (title, aside, ...content) =>
  h("section.card", { "aria-label": title }, h("header", {}, h("h2", {}, title), aside), content);

/** @param {string} label @param {string} value @param {Child} note @param {{href?: string, tone?: Tone | false}} [more] */
export function figure(label, value, note, { href, tone } = {}) {
  const content = [h("span", {}, label), h("strong", {}, value), h("small", {}, note)];
  return h(href ? "a.card.figure" : "div.card.figure", { href, class: tone }, content);
}

/** @param {([label: Child, value: Child] | false)[]} pairs */
export const facts = (pairs) =>
  h(
    "dl.facts",
    {},
    pairs.map((pair) => pair && [h("dt", {}, pair[0]), h("dd", {}, pair[1])]),
  );

/** @param {Tone} tone @param {Child} lead @param {Child} [text] */
export function notice(tone, lead, text) {
  const sign = icon(tone === "good" ? "check" : tone === "warn" || tone === "bad" ? "warning" : "info");
  const words = h("div", {}, lead && h("strong", {}, lead), " ", text);
  return h("div.notice", { class: tone, role: tone === "bad" && "alert" }, sign, words);
}

/** @param {IconName} sign @param {string} title @param {Child} text @param {Child} [action] */
export const empty = (sign, title, text, action) =>
  h("div.empty", {}, icon(sign), h("h2", {}, title), h("p", {}, text), action);

/** @param {Error} error */
export const explain = (error) => format.visible(format.sentence(error.message));

/**
 * What a feed has answered, or why it has not.
 * @template T @param {Pick<Feed<T>, "data" | "error">} feed @param {(data: T) => Child} view @returns {Child}
 */
export function loaded({ data, error }, view) {
  if (data !== undefined) return view(data);
  if (!error) return h("div.waiting", { role: "status" }, "Loading…");
  if (error.mayPass) return empty("schedule", "Waiting for the broker", explain(error));
  return empty("warning", error.status === 404 ? "Not found" : "The broker refused", explain(error));
}
