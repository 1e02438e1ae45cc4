// Sections of a page, of which one shows. Only that one asks the broker for anything.

import { h } from "../lib/dom.js";
import { go, here, href, param } from "../lib/place.js";
import { choice } from "./controls.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Feeds } from "../lib/feed.js" */

/** @param {Feeds} feeds @param {Record<string, (feeds: Feeds) => () => Child>} sections By label. */
export function tabs(feeds, sections) {
  const labels = Object.fromEntries(Object.keys(sections).map((label) => [label.toLowerCase(), label]));
  const own = feeds.part();
  /** @type {{tab: string, view: () => Child} | undefined} */
  let open;
  return () => {
    const tab = Object.hasOwn(labels, param("tab")) ? param("tab") : Object.keys(labels)[0];
    if (open?.tab !== tab) {
      own.stop();
      open = { tab, view: sections[labels[tab]](own) };
    }
    return [choice("tabs", labels, tab, (tab) => go(href(here().path, { tab }))), h("div", { key: tab }, open.view())];
  };
}
