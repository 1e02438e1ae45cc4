// A list that the broker searches, sorts and pages, so that only one page of it ever reaches the browser.

import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { amend, param } from "../lib/place.js";
import { searchBox } from "./controls.js";
import { empty, loaded, named } from "./parts.js";
import { pager, table } from "./table.js";

/** @import { Page } from "../api/http.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Feeds } from "../lib/feed.js" */
/** @import { Query } from "../lib/place.js" */
/** @import { Column } from "./table.js" */

const PAGE_ROWS = 50;
const TYPING_PAUSE_MS = 150;

/**
 * @template T
 * @param {Feeds} feeds
 * @param {object} list
 * @param {string} list.noun
 * @param {(query: Query, signal: AbortSignal) => Promise<Page<T>>} list.load
 * @param {(Column<T> | false)[]} list.columns
 * @param {(row: T) => string} list.key
 * @param {() => Child} list.empty What stands in for a list that is empty without a search.
 * @param {string} [list.sort] The order until the user picks one.
 * @param {() => Child} [list.filters]
 * @returns {() => Child}
 */
export function listing(feeds, { noun, load, columns, key, empty: nothing, sort = "name", filters }) {
  const feed = feeds.live(async (signal) => {
    const search = param("search");
    /** @param {number} page */
    const ask = (page) =>
      load({ search, sort: param("sort") || sort, offset: (page - 1) * PAGE_ROWS, limit: PAGE_ROWS }, signal);
    const asked = Math.max(1, parseInt(param("page")) || 1);
    const answer = await ask(asked);
    // The list may have shrunk since the page was chosen.
    const page = Math.min(asked, Math.max(1, Math.ceil(answer.total / PAGE_ROWS)));
    return { ...(page === asked ? answer : await ask(page)), page, search };
  });

  /** @param {Page<T> & {page: number, search: string}} answer */
  function rows({ items, total, page, search }) {
    if (!total)
      return search ? empty("search", `No ${noun} matches`, ["No name holds “", named(search), "”."]) : nothing();
    const [first, last] = [(page - 1) * PAGE_ROWS + 1, (page - 1) * PAGE_ROWS + items.length];
    const range = total > PAGE_ROWS ? `${count(first)}–${count(last)} of ` : "";
    /** @param {number} page */
    const turn = (page) => () => (amend({ page }), scrollTo(0, 0));
    return [
      table(columns, items, key, { by: param("sort") || sort, change: (sort) => amend({ sort, page: null }) }),
      pager(range + plural(total, noun), page > 1 && turn(page - 1), last < total && turn(page + 1)),
    ];
  }

  const search = liveSearch(`Search ${noun}s`);
  return () => h("section.card", {}, h("header", {}, search(), filters?.()), loaded(feed, rows));
}

/** A box that keeps the parameter "search" up to date as the user types. @param {string} label */
export function liveSearch(label) {
  let typing = 0;
  /** @param {{target: HTMLInputElement}} event */
  function oninput({ target }) {
    clearTimeout(typing);
    const apply = () => target.isConnected && amend({ search: target.value, page: null, after: null });
    typing = setTimeout(apply, TYPING_PAUSE_MS);
  }
  return () => searchBox(label, { value: param("search"), oninput }, h("kbd", {}, "/"));
}
