// The shapes of the API's answers, as far as the console reads them. /api/v1/openapi.json describes them in full.

/** @typedef {{user: string, role: "viewer" | "admin", login: boolean}} Session */

/**
 * @typedef {{name: string, id: string, address: string, master: boolean, voter: boolean, answers: boolean | null,
 *   lag: number | null}} Member
 */
/**
 * @typedef {{broker: string, node: string, role: "master" | "standby", master: string | null, epoch: number | null,
 *   mode: string, version: string, uptime_ms: number, raft: {term: number, members: Member[]} | null,
 *   format: {level: number | null}}} Status
 */
/**
 * @typedef {{master_for_ms: number, queues: number, subscriptions: number, topics: number, exchanges: number,
 *   connections: number, consumers: number, producers: number, ready: number, in_flight: number, bytes: number,
 *   dead_letters: number, stuck: number, schedules: number, prepared_transactions: number, held_sends: number,
 *   disk_bytes: number | null, disk_full: boolean, memory_bytes: number, memory_limit_bytes: number}} Overview
 */
/** @typedef {{time_ms: number, enqueue_rate: number, dequeue_rate: number, messages: number}} Sample */

/**
 * @typedef {{ready: number, in_flight: number, bytes: number, consumers: number, oldest_age_ms: number | null,
 *   enqueued: number, dequeued: number, expired: number, dead_lettered: number, dropped: number, enqueue_rate: number,
 *   dequeue_rate: number, dead_letters: number, paused: boolean, producers_held: boolean,
 *   obstacle: {reason: string, text: string} | null}} Backlog
 */
/** @typedef {Backlog & {name: string, temporary: boolean}} Queue */
/** @typedef {{producers: number, max_messages: number | null, max_bytes: number | null}} QueueDetail */
/**
 * @typedef {Backlog & {client_id: string, name: string, topic: string, selector: string | null, active: boolean}}
 *   Subscription
 */
/** @typedef {{queue: string} | {client_id: string, subscription: string}} Where A queue or a durable subscription. */
/**
 * @typedef {{connection: string, name: string, client_id: string | null, user: string | null, address: string,
 *   protocol: string, destination: string, subscription: string | null, selector: string | null, prefetch: number,
 *   unacked: number, delivered: number, priority: number, exclusive: boolean, browser: boolean, bridge: boolean,
 *   full: boolean}} Consumer
 */
/** @typedef {{consumer_list: Consumer[]}} Consumers */
/**
 * @typedef {{name: string, producers: number, consumers: number, subscriptions: number, published: number,
 *   publish_rate: number, retained_bytes: number | null}} Topic
 */
/**
 * @typedef {{name: string, type: string, durable: boolean, auto_delete: boolean, internal: boolean,
 *   alternate: string | null, bindings: number}} Exchange
 */
/**
 * @typedef {{exchange: string, target: string, target_type: "queue" | "exchange", key: string,
 *   arguments: Record<string, unknown>}} Binding
 */
/**
 * @typedef {{id: string, name: string, client_id: string | null, user: string | null, address: string,
 *   protocol: string, age_ms: number, consumers: number, producers: number, transactions: number, unacked: number,
 *   held_sends: number, waits_for_memory: boolean}} Connection
 */

/** @typedef {"up" | "connecting" | "down" | "paused"} LinkState */
/**
 * @typedef {{name: string, peer: string | null, dials: boolean, duplex: boolean, state: LinkState,
 *   address: string | null, error: string | null, interest: number, forwarded: number, received: number,
 *   in_doubt: number, duplicates_dropped: number}} Bridge
 */
/**
 * @typedef {{from: string, to: string | null, bridge: string | null, state: LinkState, duplex: boolean,
 *   forwarded: number, received: number, error: string | null}} Link
 */
/** @typedef {{broker: string, brokers: {name: string, hops: number}[], links: Link[]}} Network */

/**
 * @typedef {{kind: string, encoding: "text" | "json" | "base64" | null, content: string | null, truncated: boolean,
 *   error: string | null}} Body
 */
/**
 * @typedef {{connection: string | null, client_id: string | null, user: string | null, address: string | null,
 *   transaction: string | null, bridge: string | null, peer: string | null}} Holder
 */
/**
 * @typedef {"ready" | "dead" | "in_flight" | "delayed" | "in_transaction" | "prepared" | "bridged" | "scheduled"
 *   | "uncommitted"} MessageState
 */
/**
 * @typedef {{key: string, id: string, queue: string | null, subscription: {client_id: string, name: string} | null,
 *   destination: string, state: MessageState, holder: Holder | null, death: {origin: string, cause: string} | null,
 *   due_ms: number | null, repeats_left: number | null, arrived_ms: number | null, timestamp_ms: number | null,
 *   expires_ms: number | null, redeliveries: number, bytes: number, persistent: boolean, priority: number,
 *   correlation_id: string | null, reply_to: string | null, type: string | null, group: string | null,
 *   user: string | null, original_destination: string | null, exchange: string | null, routing_key: string | null,
 *   path: string[], properties: Record<string, unknown>, body: Body}} Message
 */
/** @typedef {{messages: Message[], next: string | null, scanned: number}} Messages */
/** @typedef {{selector?: string, id?: string, property?: string, origin?: string, cause?: string}} Filter */
/**
 * @typedef {{queue: string, origin: string, cause: string, count: number, bytes: number, oldest_ms: number,
 *   newest_ms: number, example: string}} DeadGroup
 */
/**
 * @typedef {{id: string, xid: {format: number, global: string, branch: string}, prepared_ms: number, sends: number,
 *   bytes: number, settlements: number, destinations: string[]}} Transaction
 */

/** @typedef {"running" | "done" | "failed" | "stopped" | "interrupted" | "requested"} ActionState */
/**
 * @typedef {{id: number, time_ms: number, user: string | null, address: string, action: string, target: string,
 *   detail: string, reason: string, state: ActionState, count: number, skipped: number, note: string}} Action
 */
/** @typedef {{actions: Action[], next: number | null}} Audit */
/** @typedef {{count: number, skipped: number, note: string}} DryRun */

export {};
