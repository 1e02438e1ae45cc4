// Word of what an action did, which leaves by itself.

import { h } from "../lib/dom.js";
import { redraw } from "../lib/screen.js";
import { notice } from "./parts.js";

const STAY_MS = 6000;

/** @type {import("../lib/dom.js").Tree[]} */
const shown = [];
let made = 0;

/** @param {import("../lib/dom.js").Child} text @param {import("./parts.js").Tone} tone */
export function toast(text, tone = "good") {
  shown.push(h("div", { key: made++ }, notice(tone, null, text)));
  redraw();
  setTimeout(() => {
    shown.shift();
    redraw();
  }, STAY_MS);
}

export const toasts = () => shown;
