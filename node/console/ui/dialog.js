// The one modal dialog. The browser keeps the focus inside it, closes it on Escape and gives the focus back.

import { render } from "../lib/dom.js";

/** @param {() => import("../lib/dom.js").Child} view Its heading has the id "dialog-title". */
export function openDialog(view) {
  closeDialog();
  const element = document.body.appendChild(document.createElement("dialog"));
  element.setAttribute("aria-labelledby", "dialog-title");
  element.onclose = () => element.remove();
  const draw = () => render(element, view());
  draw();
  element.showModal();
  return { element, draw };
}

export function closeDialog() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
