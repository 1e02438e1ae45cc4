// What every page shows of the broker: whether it can be reached, who is master, and its totals.

import { Feed } from "../lib/feed.js";
import * as views from "./views.js";

/** A frozen node keeps its connections open, so only silence gives it away. */
const SILENCE_MS = 5000;

export const status = new Feed((signal) => views.status(AbortSignal.any([signal, AbortSignal.timeout(SILENCE_MS)])));
export const totals = new Feed(views.overview);

/** @returns {"unreachable" | "masterless" | "elsewhere" | undefined} "elsewhere": this standby does not relay. */
export function trouble() {
  if (status.error?.mayPass) return "unreachable";
  if (!status.data) return undefined;
  if (status.data.master === null) return "masterless";
  return status.data.role === "standby" && !status.data.raft && totals.error?.mayPass ? "elsewhere" : undefined;
}
