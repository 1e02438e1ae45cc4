// What stands in for the console until the node has accepted a login.

import { logIn } from "../api/session.js";
import { h } from "../lib/dom.js";
import { redraw } from "../lib/screen.js";
import { field, form } from "../ui/controls.js";
import { explain, notice } from "../ui/parts.js";
import { logo } from "./sidebar.js";

/** @param {import("../lib/dom.js").Child[]} content */
export const gate = (...content) => h("main.gate", { key: "gate" }, h("h1.brand", {}, logo(36), "FerryMQ"), content);

export function login() {
  let failure = "";
  let isBusy = false;

  /** @param {import("../ui/controls.js").Entries} entries */
  async function submit(entries) {
    [failure, isBusy] = ["", true];
    redraw();
    await logIn(entries.text("user").trim(), entries.text("password")).catch((error) => (failure = explain(error)));
    isBusy = false;
    redraw();
  }

  return () =>
    gate(
      form(
        { class: "card" },
        submit,
        field("User", "user", { required: true, autofocus: true, autocomplete: "username", autocapitalize: "none" }),
        field("Password", "password", { required: true, type: "password", autocomplete: "current-password" }),
        failure && notice("bad", null, failure),
        h("button.button.primary", { disabled: isBusy }, "Log in"),
      ),
    );
}
