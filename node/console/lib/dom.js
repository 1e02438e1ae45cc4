// Describes elements, and brings the document into line with a description.
//
// Elements are changed in place, so focus, scrolling and selected text survive a refresh. A string only ever becomes a
// text node or an attribute's value: nothing here parses markup.

/**
 * Attributes, where `true` is an empty one and `false` or `undefined` none; `onEVENT` handlers; `value` and `checked`,
 * which are what an input holds; and `key`, which ties an element to its datum when siblings come, go or change places.
 * @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Props
 */
/** @typedef {{tag: string, props: Props, children: (Tree | string)[]}} Tree */
/** No number, so that `count && ...` cannot show a stray 0. @typedef {Tree | string | false | null | undefined | Children} Child */
/** @typedef {{[index: number]: Child, length: number, flat: Function}} Children */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, Tree>} */
const drawn = new WeakMap();

/**
 * @param {string} selector A tag and its classes, as in "td.number".
 * @param {Props} [props]
 * @param {Child[]} children
 * @returns {Tree}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const names = [...classes, props.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: names || undefined }, children: flatten(children) };
}

/**
 * An absent child stays as an empty text, so that its siblings keep their places when it appears.
 * @param {Child} child
 * @returns {(Tree | string)[]}
 */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  if (child === false || child === null || child === undefined) return [""];
  return [/** @type {Tree | string} */ (child)];
}

/** @param {Element} parent @param {Child} content */
export function render(parent, content) {
  const keyed = new Map([...parent.children].map((element) => [drawn.get(element)?.props.key, element]));
  const unkeyed = [...parent.childNodes].filter((node) => drawn.get(node)?.props.key === undefined);
  const nodes = flatten(content).map((child) => {
    const key = typeof child === "string" ? undefined : child.props.key;
    const old = key === undefined ? unkeyed.shift() : keyed.get(key);
    keyed.delete(key);
    return update(parent, old, child);
  });
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  const focused = document.activeElement;
  /** @type {ChildNode | null} */
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  // An element that is moved loses the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/**
 * @param {Element} parent
 * @param {ChildNode | undefined} old
 * @param {Tree | string} child
 * @returns {ChildNode}
 */
function update(parent, old, child) {
  if (typeof child === "string") {
    if (!(old instanceof Text)) return new Text(child);
    if (old.data !== child) old.data = child;
    return old;
  }
  const element = old instanceof Element && old.localName === child.tag ? old : create(parent, child.tag);
  const before = drawn.get(element)?.props ?? {};
  drawn.set(element, child);
  render(element, child.children);
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (name !== "key" && before[name] !== child.props[name]) set(element, name, child.props[name]);
  }
  return element;
}

/** @param {Element} parent @param {string} tag */
function create(parent, tag) {
  const isDrawing = tag === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

/** @param {Element} element @param {string} name @param {Props[string]} value */
function set(element, name, value) {
  if (name.startsWith("on")) Reflect.set(element, name, value ?? null);
  else if (name === "value") Reflect.set(element, name, value ?? "");
  else if (name === "checked") Reflect.set(element, name, Boolean(value));
  else if (value === undefined || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : String(value));
}
