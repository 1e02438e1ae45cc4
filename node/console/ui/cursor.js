// Pages through a list whose answers name only the next page. The parameter "after" holds the current one.

import { amend, param } from "../lib/place.js";
import { pager } from "./table.js";

export function cursorPager() {
  /** Each page's predecessor. From a page that was opened by its address, the way back leads to the first. @type {Map<string, string>} */
  const before = new Map();

  /** @param {import("../lib/dom.js").Child} summary @param {string | number | null} next */
  return (summary, next) => {
    const after = param("after");
    const on = () => {
      if (String(next) !== after) before.set(String(next), after);
      amend({ after: next });
    };
    return pager(summary, after !== "" && (() => amend({ after: before.get(after) })), next !== null && on);
  };
}
