// Numbers, sizes, times and names, as people read them.

export const NONE = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => whole.format(value);

/** @param {number} value */
export const compact = (value) => short.format(value);

/** @param {number} value Messages a second. */
export const rate = (value) => `${(value < 10 ? tenths : whole).format(value)}/s`;

/** @param {number} value @param {string} noun */
export const plural = (value, noun, nouns = `${noun}s`) => `${count(value)} ${value === 1 ? noun : nouns}`;

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${tenths.format(value / 1024 ** power)} ${units[power]}`;
}

/** @param {number | null} ms */
export function duration(ms) {
  if (ms === null) return NONE;
  const seconds = Math.floor(Math.max(ms, 0) / 1000);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${count(days)}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  return minutes ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

/** @param {number} ms Since 1970. In the browser's time zone. */
export const clock = (ms) => new Date(ms).toLocaleTimeString("sv");

/** @param {number} ms Since 1970. A client may have set it beyond any calendar. */
export function moment(ms) {
  const date = new Date(ms);
  // The Swedish format is ISO 8601 with a space.
  return Number.isNaN(date.getTime()) ? String(ms) : date.toLocaleString("sv");
}

/** @param {number} ms Since 1970. */
export function relative(ms) {
  const ahead = ms - Date.now();
  return ahead >= 1000 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

/**
 * Spells out the characters that would hide in a text or turn its neighbours around. Tabs and line ends stay if
 * `hasLines`.
 * @param {string} text
 */
export function visible(text, hasLines = false) {
  return text.replace(/[\p{Cc}\p{Bidi_Control}\u200b\u2060\ufeff]/gu, (character) =>
    hasLines && "\t\r\n".includes(character) ? character : `\\u{${character.charCodeAt(0).toString(16)}}`,
  );
}

/** @param {string} text The API's explanations begin in lower case and have no full stop. */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
