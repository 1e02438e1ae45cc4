// The routes that only read.

import { call, page } from "./http.js";

/** @import { Query } from "../lib/place.js" */
/** @import { Page } from "./http.js" */
/** @import * as T from "./types.js" */
/** @template A @typedef {(signal: AbortSignal) => Promise<A>} Whole */
/** @template A @typedef {(query: Query, signal: AbortSignal) => Promise<A>} Asked */

/** @param {string[]} path @returns {Whole<any>} */
const whole =
  (...path) =>
  (signal) =>
    call("GET", path, { signal });
/** @param {string[]} path @returns {Asked<any>} */
const asked =
  (...path) =>
  (query, signal) =>
    call("GET", path, { query, signal });
/** @param {string[]} path @returns {Asked<Page<any>>} */
const paged =
  (...path) =>
  (query, signal) =>
    page(path, { query, signal });

/** @type {Whole<T.Status>} */
export const status = whole("status");
/** @type {Whole<T.Overview>} */
export const overview = whole("overview");
/** @type {Whole<T.Sample[]>} */
export const history = whole("history");
/** @type {Whole<T.Member[]>} */
export const members = whole("cluster", "members");
/** @type {Whole<T.Network>} */
export const network = whole("network");
/** @type {Whole<T.Bridge[]>} */
export const bridges = whole("bridges");
/** @type {Whole<T.Transaction[]>} */
export const transactions = whole("transactions");

/** @type {Asked<Page<T.Queue>>} */
export const queues = paged("queues");
/** @type {Asked<Page<T.Subscription>>} */
export const subscriptions = paged("subscriptions");
/** @type {Asked<Page<T.Topic>>} */
export const topics = paged("topics");
/** @type {Asked<Page<T.Exchange>>} */
export const exchanges = paged("exchanges");
/** @type {Asked<Page<T.Binding>>} */
export const bindings = paged("bindings");
/** @type {Asked<Page<T.Connection>>} */
export const connections = paged("connections");

/** @type {Asked<T.Messages>} */
export const messages = asked("messages");
/** @type {Asked<T.Messages>} */
export const schedules = asked("schedules");
/** @type {Asked<{groups: T.DeadGroup[], complete: boolean}>} */
export const deadLetters = asked("dead-letters");
/** @type {Asked<T.Audit>} */
export const audit = asked("audit");

/** @type {(name: string) => Whole<T.Queue & T.QueueDetail & T.Consumers>} */
export const queue = (name) => whole("queues", name);
/** @type {(clientId: string, name: string) => Whole<T.Subscription & T.Consumers>} */
export const subscription = (clientId, name) => whole("subscriptions", clientId, name);
/** @type {(id: string) => Whole<T.Connection & T.Consumers>} */
export const connection = (id) => whole("connections", id);
/** @type {(key: string) => Whole<T.Message>} */
export const message = (key) => whole("messages", key);
/** @type {(id: number) => Whole<T.Action>} */
export const action = (id) => whole("audit", String(id));
