// One queue or durable subscription: how it is doing, why it is not moving, and all that can be done to it.

import * as whole from "../actions/backlogs.js";
import * as some from "../actions/messages.js";
import { send } from "../actions/send.js";
import { isAdmin } from "../api/session.js";
import * as views from "../api/views.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration, sentence, visible } from "../lib/format.js";
import { href } from "../lib/place.js";
import { auditTrail } from "../panels/audit.js";
import { OBSTACLES, stateBadge } from "../panels/backlog.js";
import { bindings } from "../panels/bindings.js";
import { browser } from "../panels/browser.js";
import { consumerTable } from "../panels/consumers.js";
import { flowCharts } from "../panels/flow.js";
import { selected } from "../panels/messages.js";
import { button } from "../ui/controls.js";
import { destinationLink } from "../ui/links.js";
import { card, figure, heading, link, loaded, named, notice, selectorCode } from "../ui/parts.js";
import { tabs } from "../ui/tabs.js";

/** @import { Backlog, Consumers, Sample, Where } from "../api/types.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Feeds } from "../lib/feed.js" */

const SAMPLES = 300;

/** @type {import("../shell/routes.js").Page} */
export function queue(feeds, name) {
  return backlog(feeds, { queue: name }, views.queue(name), {
    name,
    trail: [href(["queues"]), "Queues"],
    target: `queue://${name}`,
    about({ temporary, max_messages, max_bytes }) {
      const limits = [
        max_messages !== null && `${count(max_messages)} messages`,
        max_bytes !== null && bytes(max_bytes),
      ].filter(Boolean);
      return [temporary && "Temporary. ", limits.length > 0 && `Holds at most ${limits.join(" or ")}.`]
        .filter(Boolean)
        .join("");
    },
  });
}

/** @type {import("../shell/routes.js").Page} */
export function subscription(feeds, clientId, name) {
  return backlog(feeds, { client_id: clientId, subscription: name }, views.subscription(clientId, name), {
    name,
    trail: [href(["subscriptions"]), "Subscriptions"],
    target: `subscription://${clientId}/${name}`,
    about: ({ topic, selector }) => [
      "Client ",
      named(clientId),
      " on ",
      destinationLink(`topic://${topic}`),
      selector && [", where ", selectorCode(selector)],
    ],
  });
}

/**
 * @template {Backlog & Consumers} T
 * @param {Feeds} feeds
 * @param {Where} where
 * @param {(signal: AbortSignal) => Promise<T>} load
 * @param {{name: string, trail: [string, string], target: string, about: (state: T) => Child}} words
 */
function backlog(feeds, where, load, { name, trail, target, about }) {
  /** @type {Sample[]} */
  let samples = [];
  const feed = feeds.live(async (signal) => {
    const state = await load(signal);
    const { enqueue_rate, dequeue_rate, ready, in_flight } = state;
    samples = [
      ...samples.slice(-SAMPLES),
      { time_ms: Date.now(), enqueue_rate, dequeue_rate, messages: ready + in_flight },
    ];
    return state;
  });
  const charts = flowCharts("low");
  const sections = tabs(feeds, {
    ...(isAdmin() && { Messages: (feeds) => browser(feeds, where) }),
    Consumers: () => () => card("Consumers", null, consumerTable(feed.data?.consumer_list ?? [], "connection")),
    ...("queue" in where && { Bindings: (feeds) => bindings(feeds, where) }),
    History(feeds) {
      const actions = auditTrail(feeds, target);
      return () => card("Who touched it", null, actions());
    },
  });
  return () => {
    const state = feed.data;
    const title = [named(name), state && stateBadge(state)];
    return [
      heading({ title, trail: [trail], about: state && about(state) }, state && isAdmin() && controls(where, state)),
      loaded(feed, (state) => [obstacles(where, state), figures(state), charts(samples), sections()]),
    ];
  };
}

/** @param {Where} where @param {Backlog & {temporary?: boolean}} state */
function controls(where, state) {
  const hasMessages = state.ready + state.in_flight > 0;

  return [
    // A send under its name would make a lasting queue beside a temporary one.
    "queue" in where &&
      !state.temporary &&
      button("send", "Send", () => send(`queue://${where.queue}`), { class: "primary" }),
    state.paused
      ? button("resume", "Resume", () => whole.resume(where))
      : button("pause", "Pause", () => whole.pause(where)),
    hasMessages && button("download", "Export", () => some.download(where, selected())),
    button("upload", "Import", () => whole.upload(where)),
    hasMessages && button("purge", "Purge", () => whole.purge(where), { class: "danger" }),
    button("remove", "queue" in where ? "Delete queue" : "Delete subscription", () => whole.remove(where, state), {
      class: "danger",
    }),
  ];
}

/** @param {Where} where @param {Backlog} state */
function obstacles(where, { obstacle, producers_held, dead_letters }) {
  const triage =
    isAdmin() && "queue" in where && link(href(["dead-letters"], { queue: where.queue }), "Group them by cause.");
  const advice = obstacle && h("span.faint", {}, OBSTACLES[obstacle.reason]?.[1]);
  return [
    producers_held &&
      notice("bad", "Producers are held.", "A limit is reached, so sends wait until consumers make room."),
    dead_letters > 0 && notice("warn", "It holds dead letters.", triage),
    obstacle &&
      !(dead_letters && obstacle.reason === "no_consumers") &&
      notice("warn", "Not moving.", [visible(sentence(obstacle.text)), " ", advice]),
  ];
}

/** @param {Backlog} state */
function figures(state) {
  const lost = [
    ["expired", state.expired],
    ["dead", state.dead_lettered],
    ["dropped", state.dropped],
  ].filter(([, amount]) => amount);
  return h(
    "div.figures",
    {},
    figure("Ready", count(state.ready), `${bytes(state.bytes)} held in all`),
    figure("In flight", count(state.in_flight), "not yet acknowledged"),
    figure("Consumers", count(state.consumers), "connected now"),
    figure(
      "Oldest",
      duration(state.oldest_age_ms),
      state.oldest_age_ms === null ? "no message waits" : "since it arrived",
    ),
    figure("Enqueued", count(state.enqueued), "under this master"),
    figure(
      "Dequeued",
      count(state.dequeued),
      lost.map(([what, amount]) => `${count(Number(amount))} ${what}`).join(", ") || "under this master",
    ),
  );
}
