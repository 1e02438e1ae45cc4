// Where the user is. It is all in the address after "#", so every view can be bookmarked and sent to a colleague.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** @param {Query} query Empty values are left out. */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {string[]} path @param {Query} [query] */
export const href = (path, query = {}) => `#/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;

export function here() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path.split("/").map(decode), query: new URLSearchParams(query.join("?")) };
}

/** @param {string} segment One that was typed with a bare "%" is taken as it stands. */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/** @param {string} name */
export const param = (name) => here().query.get(name) ?? "";

/** Changes some parameters of this page, without a step in the browser's history. @param {Query} changes */
export function amend(changes) {
  const { path, query } = here();
  history.replaceState(null, "", href(path, { ...Object.fromEntries(query), ...changes }));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** @param {string} address */
export function go(address) {
  location.hash = address;
}
