// Carries out an action and reports how it ended. One that goes on in the broker is shown until it is over.

import { call } from "../api/http.js";
import * as views from "../api/views.js";
import { h } from "../lib/dom.js";
import { Feed } from "../lib/feed.js";
import { count, plural, sentence, visible } from "../lib/format.js";
import { button } from "../ui/controls.js";
import { explain, named, notice } from "../ui/parts.js";
import { toast } from "../ui/toasts.js";

/** @import { Action } from "../api/types.js" */

/** Has the event "acted" whenever the broker may have changed. */
export const actions = new EventTarget();

const announce = () => actions.dispatchEvent(new Event("acted"));

/** @type {Map<number, Action>} */
const running = new Map();

/**
 * @param {string} method
 * @param {string[]} path
 * @param {import("../api/http.js").Options} options
 * @param {(action: Action) => import("../lib/dom.js").Child} tell What to say when it is over.
 */
export async function act(method, path, options, tell) {
  /** @type {Action} */
  const begun = await call(method, path, options).finally(announce);
  if (begun.state !== "running") return report(begun, tell);
  running.set(begun.id, begun);
  const progress = new Feed(async (signal) => {
    const action = await views.action(begun.id)(signal);
    running.set(action.id, action);
    if (action.state === "running") return;
    running.delete(action.id);
    progress.stop();
    actions.removeEventListener("acted", look);
    report(action, tell);
    announce();
  });
  const look = () => progress.refresh();
  actions.addEventListener("acted", look);
  look();
}

/** @param {Action} action @param {Parameters<typeof act>[3]} tell */
function report(action, tell) {
  const { state, skipped, note } = action;
  const early = { failed: "Failed part way. ", stopped: "Stopped. ", interrupted: "Interrupted by a failover. " };
  const preface = state in early && early[/** @type {keyof typeof early} */ (state)];
  const words = [
    preface,
    tell(action),
    skipped > 0 && ` ${count(skipped)} left.`,
    note && ` ${visible(sentence(note))}`,
  ];
  toast(words, preface || skipped ? "warn" : "good");
}

/** @param {string} done As in "Moved". @returns {(action: Action) => string} */
export const counted = (done) => (action) => `${done} ${plural(action.count, "message")}.`;

/** @param {Action} action */
export function stopButton({ id }) {
  const stop = () =>
    call("POST", ["audit", String(id), "stop"]).then(announce, (error) => toast(explain(error), "bad"));
  return button(null, "Stop", stop);
}

export function progress() {
  return [...running.values()].map((action) => {
    const words = h(
      "span",
      {},
      `${action.action} on `,
      named(action.target),
      `, ${plural(action.count, "message")} so far`,
    );
    return h(
      "div",
      { key: action.id },
      notice("info", null, h("div.task", {}, h("span", {}, h("strong", {}, "Running:"), words), stopButton(action))),
    );
  });
}
