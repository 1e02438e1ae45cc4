// Line icons, each one path on a grid of 24.

import { h } from "../lib/dom.js";

/** @param {number} x @param {number} y @param {number} r */
const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  overview: "M3 12h4l3-7 4 14 3-7h4",
  network: `${ring(12, 5.5, 2.5)}${ring(5, 18, 2.5)}${ring(19, 18, 2.5)}M10.7 7.8l-4.4 8M13.3 7.8l4.4 8M7.5 18h9`,
  queue: "M4 5h16v4H4zM4 13h16M4 16.5h16M4 20h16",
  topic: `${ring(12, 12, 1.5)}M8 8a5.7 5.7 0 0 0 0 8M16 8a5.7 5.7 0 0 1 0 8M5 5a10 10 0 0 0 0 14M19 5a10 10 0 0 1 0 14`,
  subscription: "M6 4h12v16l-6-4-6 4z",
  exchange: "M3 12h6l5-6h7M9 12l5 6h7M18 3l3 3-3 3M18 15l3 3-3 3",
  connection: "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3",
  schedule: `${ring(12, 12, 9)}M12 7v5l3 2`,
  transaction: `${ring(12, 12, 4)}M2 12h6M16 12h6`,
  dead: "M3 13l3-8h12l3 8v6H3zM3 13h5l1 3h6l1-3h5",
  audit: "M6 3h9l4 4v14H6zM9.5 11h6M9.5 14h6M9.5 17h3",
  search: `${ring(11, 11, 6.5)}M16 16l5 5`,
  message: "M3 6h18v12H3zM3 7l9 7 9-7",
  node: "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.01M8 16.5h.01",
  send: "M21 3L3 10l7 4 4 7zM21 3L10 14",
  move: "M4 12h12M12 7l5 5-5 5M20 5v14",
  remove: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5",
  promote: "M4 18L3 7l5.5 4L12 5l3.5 6L21 7l-1 11z",
  plus: "M12 5v14M5 12h14",
  purge: "M8 20l-4.5-4.5L14 5l6.5 6.5L12 20zM8 20h12M8.5 10.5L15 17",
  pause: "M8 5v14M16 5v14",
  resume: "M7 4l13 8-13 8z",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  upload: "M12 16V5M7 9l5-5 5 5M5 20h14",
  replay: "M4 4v5h5M4.5 9a8 8 0 1 1-.3 5",
  refresh: "M20 4v5h-5M19.5 9a8 8 0 1 0 .3 5",
  warning: "M12 4L2.5 20h19zM12 10v4M12 17h.01",
  info: `${ring(12, 12, 9)}M12 11v5M12 8h.01`,
  check: `${ring(12, 12, 9)}M8 12l3 3 5-6`,
  close: "M6 6l12 12M18 6L6 18",
  left: "M14 6l-6 6 6 6",
  right: "M10 6l6 6-6 6",
  up: "M12 19V5M7 10l5-5 5 5",
  down: "M12 5v14M7 14l5 5 5-5",
  sun: `${ring(12, 12, 4)}M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1.5 1.5M17.5 17.5L19 19M5 19l1.5-1.5M17.5 6.5L19 5`,
  moon: "M20 14.5A8.5 8.5 0 1 1 9.5 4a7 7 0 0 0 10.5 10.5z",
  user: `${ring(12, 8, 4)}M4 21a8 7 0 0 1 16 0`,
  leave: "M10 4H5v16h5M10 12h11M17 8l4 4-4 4",
  keyboard: "M2 6h20v12H2zM6 10h.01M10 10h.01M14 10h.01M18 10h.01M8 14h8",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
