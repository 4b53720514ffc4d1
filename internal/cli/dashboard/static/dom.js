// @ts-check
// Text reaches the page only as text nodes. The server's security policy forbids every other way.

/** @typedef {Node | string} Content */

/** @param {string} id */
export function byID(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no element ${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Content[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** @param {number} n */
export const count = (n) => n.toLocaleString("en");

/**
 * @param {number} n
 * @param {string} thing
 */
export const several = (n, thing) => `${count(n)} ${thing}${n === 1 ? "" : "s"}`;

/** @param {string} text */
export const note = (text) => element("p", "note", text);

/**
 * @param {{items: unknown[], total: number}} list
 * @param {string} which says which items were kept
 */
export function omitted(list, which) {
  return list.items.length < list.total ? [note(`Showing ${count(list.items.length)} of ${count(list.total)}, ${which}.`)] : [];
}
