// Calls the node that served the page. Addresses are relative, so the console also works under a proxy's prefix.

import { queryString } from "../lib/place.js";

/** @import { Query } from "../lib/place.js" */
/** @template T @typedef {{items: T[], total: number}} Page */
/** @typedef {{query?: Query, json?: object, file?: File, signal?: AbortSignal}} Options */

const UNANSWERED = 0;

export class Failure extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
    /** The node is away, or has no master. */
    this.mayPass = [UNANSWERED, 502, 503, 504].includes(status);
  }
}

/** Has the event "lapsed" when the node asks for a login. */
export const logins = new EventTarget();

/** @param {string[]} path @param {Query} [query] */
export function address(path, query = {}) {
  // A browser would resolve these, even encoded, and so call another route.
  if (path.some((segment) => /^\.{0,2}$/.test(segment))) {
    throw new Failure(400, 'a browser cannot ask for the names "", "." and ".."; use the ferrymq command');
  }
  return `api/v1/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;
}

/** @param {string} method @param {string[]} path @param {Options} options */
async function exchange(method, path, { query, json, file, signal }) {
  const headers = new Headers({ "X-Requested-With": "ferrymq" });
  if (json || file) headers.set("Content-Type", json ? "application/json" : "application/x-ndjson");
  const url = address(path, query);
  let response, text;
  try {
    response = await fetch(url, { method, headers, signal, cache: "no-store", body: file ?? JSON.stringify(json) });
    text = await response.text();
  } catch {
    const unknown = method === "GET" ? "" : ", so the outcome is unknown";
    throw new Failure(UNANSWERED, `the node did not answer${unknown}`);
  }
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const body = isJson ? JSON.parse(text, keepLongs) : undefined;
  if (response.ok) return { body, headers: response.headers };
  if (response.status === 401) logins.dispatchEvent(new Event("lapsed"));
  throw new Failure(response.status, body?.error ?? `the answer was ${response.status} ${response.statusText}`);
}

/**
 * A property may be a 64-bit number, which a double would round.
 * @param {string} _ @param {unknown} value @param {{source?: string}} [parsed]
 */
function keepLongs(_, value, { source = "" } = {}) {
  return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? source : value;
}

/** @param {string} method @param {string[]} path @param {Options} [options] @returns {Promise<any>} */
export const call = async (method, path, options = {}) => (await exchange(method, path, options)).body;

/** @param {string[]} path @param {Options} options @returns {Promise<Page<any>>} */
export async function page(path, options) {
  const { body, headers } = await exchange("GET", path, options);
  return { items: body, total: Number(headers.get("X-Total-Count")) };
}
