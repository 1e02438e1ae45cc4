// Draws the whole console from its state, at most once for each burst of changes.

import { render } from "./dom.js";

/** @type {(() => void) | undefined} */
let draw;
let isDue = false;

/** @param {Element} root @param {() => import("./dom.js").Child} view */
export function mount(root, view) {
  draw = () => render(root, view());
  redraw();
}

/** Call it after changing anything that a view reads. */
export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw?.();
  });
}
