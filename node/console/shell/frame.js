// The console of a user who is logged in: the bars, and the page that the address names.

import { actions, progress } from "../actions/act.js";
import { status, totals, trouble } from "../api/broker.js";
import { h } from "../lib/dom.js";
import { Feeds } from "../lib/feed.js";
import { visible } from "../lib/format.js";
import { here } from "../lib/place.js";
import { redraw } from "../lib/screen.js";
import { button } from "../ui/controls.js";
import { closeDialog } from "../ui/dialog.js";
import { toasts } from "../ui/toasts.js";
import { onKey } from "./keys.js";
import { route } from "./routes.js";
import { sidebar } from "./sidebar.js";
import { topbar } from "./topbar.js";

const focusPage = () => document.querySelector("main")?.focus({ preventScroll: true });

/** @param {AbortSignal} signal Ends it. */
export function frame(signal) {
  const [shared, own] = [new Feeds(status, totals), new Feeds()];
  let current = open();
  let wasTroubled = false;

  function open() {
    own.stop();
    closeDialog();
    const { path } = here();
    const { section, names, page } = route(path);
    return { key: JSON.stringify(path), section, title: names.at(-1) ?? section?.label, view: page(own, ...names) };
  }

  function navigate() {
    if (current.key === JSON.stringify(here().path)) {
      own.refresh();
    } else {
      current = open();
      scrollTo(0, 0);
      focusPage();
    }
    redraw();
  }

  function refresh() {
    shared.refresh();
    own.refresh();
  }

  addEventListener("hashchange", navigate, { signal });
  addEventListener("keydown", onKey, { signal });
  actions.addEventListener("acted", refresh, { signal });
  signal.addEventListener("abort", () => (shared.stop(), own.stop(), closeDialog()));
  shared.refresh();

  return () => {
    const isTroubled = trouble() !== undefined;
    // Requests to a node that went silent may never end.
    if (wasTroubled && !isTroubled) refresh();
    wasTroubled = isTroubled;
    document.title = visible([current.title, status.data?.broker, "FerryMQ"].filter(Boolean).join(" · "));
    return h(
      "div.shell",
      {},
      button(null, "Skip to the page", focusPage, { class: "skip" }),
      sidebar(current.section),
      h(
        "div",
        {},
        topbar(),
        h("main", { tabindex: -1, class: isTroubled && "stale" }, h("div.stack", { key: current.key }, current.view())),
      ),
      h("div.toasts", { role: "status" }, progress(), toasts()),
    );
  };
}
