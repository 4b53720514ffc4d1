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
  made.append(...children.filter((child) => child !== ""));
  return made;
}

/**
 * Marks an element as standing for one thing, wherever that moves in its list.
 * @template {HTMLElement} E
 * @param {string} key
 * @param {E} made
 */
export function keyed(key, made) {
  made.dataset.key = key;
  return made;
}

/** @param {Node} node */
const identity = (node) => node instanceof HTMLElement ? `${node.tagName} ${node.dataset.key ?? ""}` : node.nodeName;

/**
 * Changes a part in place, so that the focus, a selection and what is folded out all outlast an update.
 * @param {Node} parent
 * @param {Content[]} content
 */
export function update(parent, content) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const old of Array.from(parent.childNodes).reverse()) {
    const alike = spare.get(identity(old)) ?? [];
    alike.push(old);
    spare.set(identity(old), alike);
  }
  const wanted = content.map((item) => {
    const made = typeof item === "string" ? new Text(item) : item, old = spare.get(identity(made))?.pop();
    if (old && !old.isEqualNode(made)) amend(old, made);
    return old ?? made;
  });
  for (const alike of spare.values()) alike.forEach((old) => old.remove());
  /** @type {Node | null} */
  let next = parent.firstChild;
  for (const node of wanted) {
    // Moving an element would take the focus from it, so those in its way move instead.
    if (node === next || node.parentNode === parent && node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {Node} old
 * @param {Node} made
 */
function amend(old, made) {
  if (!(old instanceof HTMLElement && made instanceof HTMLElement)) {
    old.nodeValue = made.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...made.getAttributeNames()])) {
    const value = made.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  update(old, Array.from(made.childNodes));
}
