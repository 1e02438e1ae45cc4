// The messages of one queue or durable subscription, and what can be done to the chosen or matching ones.

import { move, remove, replay } from "../actions/messages.js";
import * as views from "../api/views.js";
import { button } from "../ui/controls.js";
import { empty } from "../ui/parts.js";
import { COLUMNS, messageList, selected, selectorForm } from "./messages.js";

/** @import { Filter, Message, Where } from "../api/types.js" */

/** @param {import("../lib/feed.js").Feeds} feeds @param {Where} where @param {Filter} [always] */
export function browser(feeds, where, always = {}) {
  const filter = () => ({ ...always, ...selected() });
  const isFiltered = () => Object.keys(filter()).length > 0;

  /** @param {Message[]} chosen @param {Message[]} shown */
  function actions(chosen, shown) {
    const choice = chosen.length ? { keys: chosen.map(({ key }) => key) } : filter();
    const which = chosen.length ? `${chosen.length} chosen` : isFiltered() ? "matching" : "all";
    const hasDead = (chosen.length ? chosen : shown).some(({ death }) => death);
    return [
      hasDead && button("replay", `Replay ${which}`, () => replay(where, choice)),
      button("move", `Move ${which}`, () => move(where, choice)),
      // Deleting all is a purge.
      which !== "all" && button("remove", `Delete ${which}`, () => remove(where, choice), { class: "danger" }),
    ];
  }

  return messageList(feeds, {
    load: views.messages,
    query: () => ({ ...where, ...filter() }),
    columns: Object.values(COLUMNS),
    form: selectorForm,
    actions,
    empty: () =>
      isFiltered()
        ? empty("search", "No message matches", "Every message here was looked at.")
        : empty("message", "No messages", "Nothing was waiting or in flight when this list was read."),
  });
}
