// Buttons and inputs.

import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

/** @import { Child, Props } from "../lib/dom.js" */
/** @import { IconName } from "./icons.js" */

/** @param {IconName | null} sign @param {string} label @param {() => unknown} onclick @param {Props} [props] */
export const button = (sign, label, onclick, props) =>
  h("button.button", { type: "button", onclick, ...props }, sign && icon(sign), label);

/** @param {IconName} sign @param {string} label @param {() => unknown} onclick @param {Props} [props] */
export const iconButton = (sign, label, onclick, props) =>
  h("button.button.bare", { type: "button", title: label, "aria-label": label, onclick, ...props }, icon(sign));

/** @param {string} label @param {Props} props @param {Child} [hint] */
export function searchBox(label, props, hint) {
  const input = { type: "search", placeholder: label, "aria-label": label, autocomplete: "off", spellcheck: "false" };
  return h("label.search", {}, icon("search"), h("input", { ...input, ...props }), hint);
}

/**
 * @param {"tabs" | "segments"} look
 * @param {Record<string, string>} labels By value.
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function choice(look, labels, chosen, choose) {
  const options = Object.entries(labels).map(([value, label]) =>
    h("button", { type: "button", "aria-pressed": String(value === chosen), onclick: () => choose(value) }, label),
  );
  return h("div", { class: look, role: "group" }, options);
}

/** @param {string} label @param {string} name @param {Props} [props] With `rows`, a text area. @param {string} [hint] */
export function field(label, name, props = {}, hint) {
  const id = `field-${name}`;
  const input = { id, name, autocomplete: "off", spellcheck: "false", "aria-describedby": hint && `${id}-hint` };
  return h(
    "div.field",
    {},
    h("label", { for: id }, label),
    h(props.rows ? "textarea" : "input", { ...input, ...props }),
    hint && h("small", { id: `${id}-hint` }, hint),
  );
}

/** @param {string} label @param {Props} props */
export const checkbox = (label, props) => h("label.check", {}, h("input", { type: "checkbox", ...props }), label);

/** What a form holds, by the names of its inputs. An input that is absent reads as "". */
export class Entries {
  #data;

  /** @param {HTMLFormElement} form */
  constructor(form) {
    this.#data = new FormData(form);
  }

  /** @param {string} name */
  text(name) {
    return String(this.#data.get(name) ?? "");
  }

  /** @param {string} name */
  number(name) {
    return this.text(name) ? Number(this.text(name)) : undefined;
  }

  /** @param {string} name */
  file(name) {
    return /** @type {File} */ (this.#data.get(name));
  }
}

/** @param {Props} props @param {(entries: Entries) => unknown} submit @param {Child[]} content */
export function form(props, submit, ...content) {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  const onsubmit = (event) => {
    event.preventDefault();
    submit(new Entries(event.currentTarget));
  };
  return h("form", { ...props, onsubmit }, content);
}
