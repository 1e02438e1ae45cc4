// The dialog that stands before every action: what will happen, to how many messages, and why.

import { h } from "../lib/dom.js";
import { count, plural, sentence, visible } from "../lib/format.js";
import { Entries, button, field, form } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { explain, notice } from "../ui/parts.js";
import { toast } from "../ui/toasts.js";

/** @import { DryRun } from "../api/types.js" */
/** @import { Child } from "../lib/dom.js" */

const TYPING_PAUSE_MS = 300;
/** In UTF-16 units, of which each is at most three of the API's 1,024 bytes. */
const REASON_LENGTH = 340;

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child} text
 * @property {string} verb On the button.
 * @property {boolean} [isDestructive] It then needs a reason.
 * @property {Child} [fields]
 * @property {(entries: Entries, signal: AbortSignal) => Promise<DryRun> | false} [rehearse] False while it lacks input.
 * @property {(query: {reason: string}, entries: Entries) => Promise<unknown>} run
 */

/** @param {Question} question */
export function ask({ title, text, verb, isDestructive, fields, rehearse, run }) {
  /** @type {Child} */
  let forecast;
  /** @type {Child} */
  let failure;
  let isBusy = false;
  let rehearsal = new AbortController();
  let typing = 0;

  async function dryRun() {
    rehearsal.abort();
    const { signal } = (rehearsal = new AbortController());
    const answer = element.open && rehearse?.(new Entries(/** @type {HTMLFormElement} */ (element.firstChild)), signal);
    forecast = answer && notice("plain", "Dry run:", "counting…");
    draw();
    const outcome = answer && (await answer.then(foretell, (error) => notice("warn", "Dry run:", explain(error))));
    if (signal.aborted) return;
    forecast = outcome;
    draw();
  }

  /** @param {{target: HTMLInputElement}} event */
  function oninput({ target }) {
    if (target.name === "reason") return;
    clearTimeout(typing);
    typing = setTimeout(dryRun, TYPING_PAUSE_MS);
  }

  /** @param {Entries} entries */
  async function submit(entries) {
    if (isBusy) return;
    [isBusy, failure] = [true, null];
    draw();
    try {
      await run({ reason: entries.text("reason").trim() }, entries);
      element.close();
    } catch (error) {
      const words = explain(/** @type {Error} */ (error));
      if (!element.open) toast(words, "bad");
      [isBusy, failure] = [false, notice("bad", null, words)];
      draw();
    }
  }

  const reason = { required: isDestructive, pattern: isDestructive && ".*\\S.*", maxlength: REASON_LENGTH };
  const { element, draw } = openDialog(() =>
    form(
      { oninput },
      submit,
      h("h2", { id: "dialog-title" }, title),
      h("p", {}, text),
      fields,
      field(
        isDestructive ? "Reason" : "Reason (optional)",
        "reason",
        reason,
        "Kept in the audit trail, with your name.",
      ),
      forecast,
      failure,
      h(
        "footer",
        {},
        button(null, isBusy ? "Close" : "Cancel", () => element.close()),
        h("button.button.primary", { class: isDestructive && "danger", disabled: isBusy }, isBusy ? "Working…" : verb),
      ),
    ),
  );
  element.addEventListener("close", () => rehearsal.abort());
  dryRun();
}

/** @param {DryRun} outcome */
function foretell({ count: taken, skipped, note }) {
  const left = skipped > 0 && ` ${count(skipped)} would be left. ${note && visible(sentence(note))}`;
  return notice("info", "Dry run:", [`${plural(taken, "message")} would be affected.`, left]);
}
