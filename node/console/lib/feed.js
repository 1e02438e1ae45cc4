// Keeps the answer to a request fresh, through failures, for as long as its page is open.

import { redraw } from "./screen.js";

const PERIOD_MS = 2000;

/** @template T */
export class Feed {
  /** The last answer. It outlasts a failure that may pass. @type {T | undefined} */
  data;
  /** @type {import("../api/http.js").Failure | undefined} */
  error;
  #load;
  #isLive;
  #request = new AbortController();
  #timer = 0;

  /**
   * @param {(signal: AbortSignal) => Promise<T>} load
   * @param {boolean} isLive Otherwise it is asked again only after a failure that may pass, or by `refresh`.
   */
  constructor(load, isLive = true) {
    this.#load = load;
    this.#isLive = isLive;
  }

  async refresh() {
    this.stop();
    const { signal } = (this.#request = new AbortController());
    const outcome = await this.#load(signal).then(
      (data) => ({ data, error: undefined }),
      (error) => ({ data: error.mayPass ? this.data : undefined, error }),
    );
    if (signal.aborted) return;
    Object.assign(this, outcome);
    if (this.#isLive || this.error?.mayPass) this.#later();
    redraw();
  }

  #later() {
    this.#timer = setTimeout(() => (document.hidden ? this.#later() : this.refresh()), PERIOD_MS);
  }

  stop() {
    clearTimeout(this.#timer);
    this.#request.abort();
  }
}

/** The feeds of one page, which end with it. */
export class Feeds {
  #all;

  /** @param {(Feed<any> | Feeds)[]} all */
  constructor(...all) {
    this.#all = all;
  }

  /** @template T @param {(signal: AbortSignal) => Promise<T>} load */
  live(load) {
    return this.#start(new Feed(load));
  }

  /**
   * For what is dear to ask, or must hold still while it is read.
   * @template T @param {(signal: AbortSignal) => Promise<T>} load
   */
  once(load) {
    return this.#start(new Feed(load, false));
  }

  /** Those of a part of the page, which may end sooner. */
  part() {
    return this.#start(new Feeds());
  }

  /** @template {Feed<any> | Feeds} F @param {F} feed */
  #start(feed) {
    this.#all.push(feed);
    feed.refresh();
    return feed;
  }

  refresh() {
    for (const feed of this.#all) feed.refresh();
  }

  stop() {
    for (const feed of this.#all.splice(0)) feed.stop();
  }
}
