// @ts-check
// The small pieces that every view is made of.
import { element, keyed } from "./dom.js";

/** @import {Content} from "./dom.js" */

const number = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

/** @param {number} n */
export const count = (n) => number.format(n);

/**
 * @param {number} n
 * @param {string} thing
 */
export const several = (n, thing) => `${count(n)} ${thing}${n === 1 ? "" : "s"}`;

/**
 * @param {number} usedMiB
 * @param {number} sizeMiB is 0 if it is unknown
 */
export const memory = (usedMiB, sizeMiB) => sizeMiB ? `${count(usedMiB / 1024)} of ${count(sizeMiB / 1024)} GiB` : "";

/** @param {number} milliseconds */
export function span(milliseconds) {
  const seconds = Math.max(0, milliseconds / 1000);
  const [unit, size] = seconds >= 172800 ? ["d", 86400] : seconds >= 7200 ? ["h", 3600] : seconds >= 120 ? ["min", 60] : ["s", 1];
  return `${count(Math.floor(seconds / size))} ${unit}`;
}

/** @param {Content[]} content */
export const note = (...content) => element("p", "note", ...content);

/** @param {string | undefined} message */
export const problem = (message) => message ? [element("div", "problem", message)] : [];

/**
 * @param {{items: unknown[], total: number}} list
 * @param {string} which says which items were kept
 */
export function omitted(list, which) {
  return list.items.length < list.total ? [note(`Showing ${count(list.items.length)} of ${count(list.total)}, ${which}.`)] : [];
}

/**
 * Returns a button that opens the panel.
 * @param {"node" | "pod"} kind
 * @param {string} name
 */
export function opener(kind, name, label = name) {
  const button = keyed(name, element("button", "link", label));
  button.dataset.opens = kind;
  return button;
}

/**
 * @param {"node" | "pod"} kind
 * @param {string[]} names
 */
export const openers = (kind, names) => names.flatMap((name, i) => i ? [", ", opener(kind, name)] : [opener(kind, name)]);

/**
 * @param {string} summary
 * @param {Content[]} details
 */
export const fold = (summary, ...details) => element("details", "", element("summary", "", summary), ...details);

/** @param {Content[]} content */
export const text = (...content) => element("td", "text", ...content);
/** @param {Content[]} content */
export const name = (...content) => element("td", "name", ...content);
/** @param {Content[]} content */
export const fact = (...content) => element("td", "fact", ...content);
/** @param {Content[]} content */
export const figure = (...content) => element("td", "figure", ...content);

/**
 * @param {string} key
 * @param {HTMLElement[]} cells
 */
export const row = (key, ...cells) => keyed(key, element("tr", "", ...cells));

/**
 * Each figure and fact carries its heading, which a narrow screen shows beside it.
 * @param {string[]} headings
 * @param {HTMLTableRowElement[]} rows
 */
export function table(headings, rows) {
  for (const { cells } of rows) {
    Array.from(cells).forEach((cell, i) => { if (cell.matches(".figure, .fact")) cell.dataset.label = headings[i]; });
  }
  const head = row("", ...headings.map((heading) => Object.assign(element("th", "", heading), { scope: "col" })));
  return element("table", "", element("thead", "", head), element("tbody", "", ...rows));
}

/**
 * With a guarantee, the bar marks it and has another colour beyond it.
 * @param {number} used
 * @param {number} [guarantee]
 */
export function meter(used, guarantee) {
  /**
   * @param {string} className
   * @param {"width" | "left"} side
   * @param {number} part
   */
  const piece = (className, side, part) => {
    const made = element("i", className);
    made.style[side] = `${(100 * Math.min(1, part)).toFixed(1)}%`;
    return made;
  };
  return element("span", "meter", ...guarantee === undefined
    ? [piece("", "width", used)]
    : [piece("borrowed", "width", used), piece("", "width", Math.min(used, guarantee)), piece("mark", "left", guarantee)]);
}
