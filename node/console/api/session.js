// Who is logged in. The proof is a cookie that no script can read.

import { redraw } from "../lib/screen.js";
import { call, logins } from "./http.js";

/** Undefined until the node has answered, and null while a login is needed. @type {import("./types.js").Session | null | undefined} */
export let session;

/** @param {typeof session} now */
function set(now) {
  session = now;
  redraw();
}

logins.addEventListener("lapsed", () => set(null));

/** @param {AbortSignal} signal */
export const checkSession = async (signal) => set(await call("GET", ["session"], { signal }));

/** @param {string} user @param {string} password */
export const logIn = async (user, password) => set(await call("POST", ["session"], { json: { user, password } }));

export async function logOut() {
  await call("DELETE", ["session"]);
  set(null);
}

/** Decides only what is offered. The node decides what is allowed. */
export const isAdmin = () => session?.role === "admin";
