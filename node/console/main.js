// Starts the console: asks who is logged in, then shows the login form or the pages.

import { checkSession, session } from "./api/session.js";
import { Feed } from "./lib/feed.js";
import { mount } from "./lib/screen.js";
import { restoreTheme } from "./lib/theme.js";
import { frame } from "./shell/frame.js";
import { gate, login } from "./shell/login.js";
import { explain, notice } from "./ui/parts.js";

const first = new Feed(checkSession, false);

/** @type {{session: typeof session, view: () => import("./lib/dom.js").Child, life?: AbortController}} */
let shown = { session, view: () => first.error && gate(notice("bad", null, explain(first.error))) };

restoreTheme();
first.refresh();
mount(/** @type {Element} */ (document.getElementById("app")), () => {
  if (shown.session !== session) {
    shown.life?.abort();
    const life = new AbortController();
    shown = { session, life, view: session ? frame(life.signal) : login() };
  }
  return shown.view();
});
