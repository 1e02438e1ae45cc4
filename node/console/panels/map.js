// Draws the network: this broker at the left, and the others in columns by their distance from it.

import { h } from "../lib/dom.js";
import { compact, plural, visible } from "../lib/format.js";

/** @import { Link, LinkState, Network } from "../api/types.js" */
/**
 * A broker that was never reached has no name, and goes by the number of its link.
 * @typedef {{name: string | number, hops: number, x: number, y: number, height: number, left: Wire[], right: Wire[]}} Box
 */
/** @typedef {{link: Link, near: Box, far: Box}} Wire Both ends may be in one column. */

const BOX_WIDTH = 168;
const COLUMN_WIDTH = 430;
/** A wire ends in a straight run, which carries its label. */
const RUN = 150;
const GAP = 36;
/** Between the wires on a box's two sides. */
const PITCH = { left: 44, right: 16 };
const NAME_LENGTH = 18;

/** @type {Record<LinkState, [import("../ui/parts.js").Tone, string]>} */
export const LINK_STATES = {
  up: ["good", "Up"],
  connecting: ["warn", "Connecting"],
  down: ["bad", "Down"],
  paused: ["plain", "Paused"],
};

/** @param {Network} network */
export function map(network) {
  const { boxes, wires, width, height } = layOut(network);
  const label = `${plural(network.brokers.length, "broker")} and ${plural(wires.length, "link")}`;
  return h(
    "div.map",
    {},
    h("svg", { width, height, role: "img", "aria-label": label }, wires.map(drawWire), boxes.map(drawBox)),
  );
}

/** @param {Network} network */
function layOut({ brokers, links }) {
  const unreached = links.flatMap((link, index) => (link.to === null ? [{ name: index, hops: 1 }] : []));
  /** @type {Box[]} */
  const boxes = [...brokers, ...unreached].map((broker) => ({ ...broker, x: 0, y: 0, height: 0, left: [], right: [] }));
  const wires = links.flatMap((link, index) => {
    const ends = boxes.filter(({ name }) => name === link.from || name === (link.to ?? index));
    const [near, far] = ends.sort((a, b) => a.hops - b.hops);
    if (!far) return [];
    const wire = { link, near, far };
    near.right.push(wire);
    far[far.hops === near.hops ? "right" : "left"].push(wire);
    return [wire];
  });
  const distances = [...new Set(boxes.map(({ hops }) => hops))].sort((a, b) => a - b);
  const columns = distances.map((distance) => boxes.filter(({ hops }) => hops === distance));
  for (const box of boxes)
    box.height = Math.max(60, box.left.length * PITCH.left, (box.right.length + 1) * PITCH.right);
  const heights = columns.map((column) => column.reduce((sum, box) => sum + box.height + GAP, GAP));
  const height = Math.max(220, ...heights);
  for (const [index, column] of columns.entries()) {
    // Each goes beside the broker that it is reached through, so that few wires cross.
    column.sort((a, b) => (a.left[0]?.near.y ?? 0) - (b.left[0]?.near.y ?? 0));
    let top = (height - heights[index]) / 2 + GAP;
    for (const box of column) {
      [box.x, box.y] = [GAP / 2 + index * COLUMN_WIDTH, top + box.height / 2];
      top += box.height + GAP;
    }
  }
  for (const box of boxes) {
    /** @param {Wire} wire */
    const other = ({ near, far }) => (near === box ? far : near).y;
    for (const side of [box.left, box.right]) side.sort((a, b) => other(a) - other(b));
  }
  const loops = columns.at(-1)?.some((box) => box.right.length) ? 2 * GAP : 0;
  return { boxes, wires, height, width: (columns.length - 1) * COLUMN_WIDTH + BOX_WIDTH + GAP + loops };
}

/** @param {string} name */
function cut(name) {
  const characters = [...visible(name)];
  return characters.length > NAME_LENGTH ? `${characters.slice(0, NAME_LENGTH - 1).join("")}…` : characters.join("");
}

/** @param {Box} box */
function drawBox({ name, hops, x, y, height }) {
  const isKnown = typeof name === "string";
  return h(
    "g.broker",
    { class: hops === 0 ? "own" : !isKnown && "unknown", transform: `translate(${x + BOX_WIDTH / 2} ${y})` },
    isKnown && h("title", {}, visible(name)),
    h("rect", { x: -BOX_WIDTH / 2, y: -height / 2, width: BOX_WIDTH, height, rx: 10 }),
    h("text", { y: -3 }, isKnown ? cut(name) : "Unknown"),
    h("text.faint", { y: 15 }, hops === 0 ? "this broker" : isKnown ? `${plural(hops, "hop")} away` : "never reached"),
  );
}

/** Where a wire meets a box, and which way is out from there. @param {Box} box @param {Wire} wire */
function port(box, wire) {
  const side = box.left.includes(wire) ? "left" : "right";
  const y = box.y + (box[side].indexOf(wire) - (box[side].length - 1) / 2) * PITCH[side];
  return side === "left" ? { box, x: box.x - 3, y, out: -1 } : { box, x: box.x + BOX_WIDTH + 3, y, out: 1 };
}

/** @param {Wire} wire */
function drawWire(wire) {
  const { from, bridge, state, duplex, forwarded, received, error } = wire.link;
  const [near, far] = [port(wire.near, wire), port(wire.far, wire)];
  const isLoop = near.out === far.out;
  const end = isLoop ? far.x : far.x - RUN;
  const bend = isLoop ? near.x + 2 * GAP : (near.x + end) / 2;
  const heads = [near, far].filter(({ box }) => duplex || box.name !== from);
  const [tone, label] = LINK_STATES[state];
  const [x, note] = [
    far.x - RUN / 2 - 4,
    state === "up" ? `${compact(forwarded)} out · ${compact(received)} in` : label,
  ];
  return h(
    "g.link",
    { class: bridge === null ? "plain" : tone },
    h("title", {}, visible(error ?? (bridge === null ? "Known from the paths of consumers" : label))),
    h("path.wire", { d: `M${near.x} ${near.y}C${bend} ${near.y} ${bend} ${far.y} ${end} ${far.y}H${far.x}` }),
    h("path", { d: heads.map(({ x, y, out }) => `M${x + 7 * out} ${y - 5}L${x} ${y}l${7 * out} 5`).join("") }),
    bridge !== null && [h("text", { x, y: far.y - 7 }, cut(bridge)), h("text.faint", { x, y: far.y + 16 }, note)],
  );
}
