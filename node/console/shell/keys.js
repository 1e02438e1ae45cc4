// Keyboard shortcuts, and the dialog that lists them.

import { h } from "../lib/dom.js";
import { go, href } from "../lib/place.js";
import { openDialog } from "../ui/dialog.js";
import { facts } from "../ui/parts.js";
import { SECTIONS, isOffered } from "./routes.js";

let previous = "";

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const { key, target, ctrlKey, metaKey, altKey } = event;
  const isTyping = target instanceof Element && target.closest("input:not([type=checkbox]), textarea, dialog");
  if (isTyping || ctrlKey || metaKey || altKey) return;
  const section = previous === "g" && SECTIONS.filter(isOffered).find((section) => section.key === key);
  previous = key;
  if (section) go(href([section.path]));
  else if (key === "?") showKeys();
  else if (key === "/") {
    event.preventDefault();
    // The page's own search comes last, if it has one.
    [...document.querySelectorAll("input")].findLast(({ type }) => type === "search")?.select();
  }
}

export function showKeys() {
  /** @param {string[]} keys */
  const press = (...keys) => keys.map((key) => [h("kbd", {}, key), " "]);
  openDialog(() =>
    h(
      "form",
      { method: "dialog" },
      h("h2", { id: "dialog-title" }, "Keyboard shortcuts"),
      facts([
        [press("/"), "Search"],
        [press("?"), "This list"],
        ...SECTIONS.filter(isOffered).map(({ key, label }) => /** @type {[any, string]} */ ([press("g", key), label])),
      ]),
      h("footer", {}, h("button.button", {}, "Close")),
    ),
  );
}
