// Which page an address leads to, and how the side bar offers it.

import { isAdmin } from "../api/session.js";
import { audit } from "../pages/audit.js";
import { queue, subscription } from "../pages/backlog.js";
import { connection, connections } from "../pages/connections.js";
import { deadGroup, deadLetters } from "../pages/dead-letters.js";
import { exchange, exchanges } from "../pages/exchanges.js";
import { find } from "../pages/find.js";
import { message } from "../pages/message.js";
import { network } from "../pages/network.js";
import { overview } from "../pages/overview.js";
import { queues } from "../pages/queues.js";
import { schedules } from "../pages/schedules.js";
import { subscriptions, topics } from "../pages/topics.js";
import { transactions } from "../pages/transactions.js";
import { empty, heading } from "../ui/parts.js";

/**
 * Starts a page's feeds, and returns its view. The names are the segments of the address after the first.
 * @typedef {(feeds: import("../lib/feed.js").Feeds, ...names: string[]) => () => import("../lib/dom.js").Child} Page
 */
/**
 * @typedef {object} Section
 * @property {string} path The first segment of its addresses.
 * @property {string} label
 * @property {import("../ui/icons.js").IconName} icon
 * @property {string} key Pressed after "g", it leads here.
 * @property {boolean} [showsMessages] Only an admin may read them.
 * @property {Record<number, Page | undefined>} pages By the number of names.
 * @property {"queues" | "topics" | "subscriptions" | "exchanges" | "connections" | "schedules" | "prepared_transactions" | "dead_letters"} [tally]
 */

/** By the side bar's headings. @type {Record<string, Section[]>} */
export const GROUPS = {
  Broker: [
    { path: "", label: "Overview", icon: "overview", key: "o", pages: { 0: overview } },
    { path: "network", label: "Network", icon: "network", key: "n", pages: { 0: network } },
    {
      path: "connections",
      label: "Connections",
      icon: "connection",
      key: "c",
      pages: { 0: connections, 1: connection },
      tally: "connections",
    },
  ],
  Messaging: [
    { path: "queues", label: "Queues", icon: "queue", key: "q", pages: { 0: queues, 1: queue }, tally: "queues" },
    { path: "topics", label: "Topics", icon: "topic", key: "t", pages: { 0: topics }, tally: "topics" },
    {
      path: "subscriptions",
      label: "Subscriptions",
      icon: "subscription",
      key: "u",
      pages: { 0: subscriptions, 2: subscription },
      tally: "subscriptions",
    },
    {
      path: "exchanges",
      label: "Exchanges",
      icon: "exchange",
      key: "e",
      pages: { 0: exchanges, 1: exchange },
      tally: "exchanges",
    },
    {
      path: "schedules",
      label: "Schedules",
      icon: "schedule",
      key: "s",
      showsMessages: true,
      pages: { 0: schedules },
      tally: "schedules",
    },
    {
      path: "transactions",
      label: "Transactions",
      icon: "transaction",
      key: "x",
      pages: { 0: transactions },
      tally: "prepared_transactions",
    },
  ],
  Investigate: [
    {
      path: "messages",
      label: "Find a message",
      icon: "search",
      key: "f",
      showsMessages: true,
      pages: { 0: find, 1: message },
    },
    {
      path: "dead-letters",
      label: "Dead letters",
      icon: "dead",
      key: "d",
      showsMessages: true,
      pages: { 0: deadLetters, 3: deadGroup },
      tally: "dead_letters",
    },
    { path: "audit", label: "Audit trail", icon: "audit", key: "a", pages: { 0: audit } },
  ],
};

/** @param {Section} section */
export const isOffered = ({ showsMessages }) => !showsMessages || isAdmin();

export const SECTIONS = Object.values(GROUPS).flat();

/** @type {Page} */
const closed = () => () => [
  heading({ title: "For admins only" }),
  empty("user", "This page shows what messages hold", "A viewer sees names and counts."),
];

/** @type {Page} */
const nowhere = () => () => [
  heading({ title: "No such page" }),
  empty("search", "Nothing is at this address", "The side bar leads to every page."),
];

/** @param {string[]} path */
export function route([first, ...names]) {
  const section = SECTIONS.find(({ path }) => path === first);
  return { section, names, page: section && !isOffered(section) ? closed : (section?.pages[names.length] ?? nowhere) };
}
