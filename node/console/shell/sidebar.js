// The side bar: every section, with how much it holds.

import { status, totals } from "../api/broker.js";
import { h } from "../lib/dom.js";
import { compact, count } from "../lib/format.js";
import { href } from "../lib/place.js";
import { icon } from "../ui/icons.js";
import { GROUPS, isOffered } from "./routes.js";

/** @import { Section } from "./routes.js" */

/** @param {number} size */
export const logo = (size) => h("img", { src: "console/logo.svg", alt: "", width: size, height: size });

/** @param {Section} section @param {boolean} isOpen */
function entry({ path, label, icon: sign, tally }, isOpen) {
  const held = tally && totals.data?.[tally];
  const mark =
    !!held && h("span.tally", { class: tally === "dead_letters" && "warn" }, (held < 100_000 ? count : compact)(held));
  return h("a", { href: href([path]), "aria-current": isOpen && "page" }, icon(sign), label, mark);
}

/** @param {Section | undefined} open */
export function sidebar(open) {
  const groups = Object.entries(GROUPS).map(([title, sections]) => [
    h("h2", {}, title),
    sections.filter(isOffered).map((section) => entry(section, section === open)),
  ]);
  return h(
    "aside.side",
    {},
    h(
      "div",
      {},
      h("a.brand", { href: href([""]) }, logo(28), "FerryMQ"),
      h("nav", { "aria-label": "Sections" }, groups),
      h(
        "footer",
        {},
        h("span", {}, status.data && `Version ${status.data.version}`),
        h("a", { href: "api/v1/openapi.json" }, "API"),
      ),
    ),
  );
}
