// The top bar: which broker this is, whether it works, a way to any message, and who is logged in.

import { status, trouble } from "../api/broker.js";
import { isAdmin, logOut, session } from "../api/session.js";
import { h } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { go, href } from "../lib/place.js";
import { redraw } from "../lib/screen.js";
import { isDark, switchTheme } from "../lib/theme.js";
import { guessWay } from "../pages/find.js";
import { form, iconButton, searchBox } from "../ui/controls.js";
import { badge, explain, named, notice } from "../ui/parts.js";
import { toast } from "../ui/toasts.js";
import { showKeys } from "./keys.js";

const STALE = "What is shown may be out of date. This page recovers by itself.";

function health() {
  const master = visible(status.data?.master ?? "");
  switch (trouble()) {
    case "unreachable":
      return [
        badge("bad", "Unreachable"),
        notice("bad", "This node does not answer.", `Any other node of the broker serves the same console. ${STALE}`),
      ];
    case "masterless":
      return [
        badge("bad", "No master"),
        notice("bad", "The broker has no master.", `Clients wait until one takes over. ${STALE}`),
      ];
    case "elsewhere":
      return [
        badge("good", `Master: ${master}`),
        notice(
          "warn",
          "This node is a standby that does not relay.",
          `Open the console of the master, node ${master}.`,
        ),
      ];
    default:
      return [status.data && badge("good", `Master: ${master}`), null];
  }
}

/** @param {import("../ui/controls.js").Entries} entries */
function find(entries) {
  const text = entries.text("for").trim();
  go(href(["messages"], { by: guessWay(text), for: text }));
}

function account() {
  if (!session?.login) return null;
  const leave = iconButton("leave", "Log out", () => logOut().catch((error) => toast(explain(error), "bad")));
  return h("div.who", {}, named(session.user), badge("plain", session.role), leave);
}

export function topbar() {
  const [state, warning] = health();
  return h(
    "header.top",
    {},
    h(
      "div.bar",
      {},
      h("strong", {}, status.data && named(status.data.broker)),
      state,
      h("span.faint", {}, status.data && ["seen from node ", named(status.data.node)]),
      isAdmin()
        ? form({ role: "search", class: "rest" }, find, searchBox("Find a message: ID or name=value", { name: "for" }))
        : h("span.rest"),
      iconButton("keyboard", "Keyboard shortcuts", showKeys, { class: "keys" }),
      iconButton(isDark() ? "sun" : "moon", isDark() ? "Light theme" : "Dark theme", () => (switchTheme(), redraw())),
      account(),
    ),
    warning,
  );
}
