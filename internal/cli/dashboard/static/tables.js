// @ts-check
import { count, element, note, omitted, several } from "./dom.js";

/** @import {Content} from "./dom.js" */
/**
 * @template T
 * @typedef {{items: T[], total: number}} Capped
 */
/**
 * @typedef {{name: string, min: string, max: string, runtime: string, used: string, share: number}} Resource
 * @typedef {{name: string, depth: number, waiting: number, resources?: Resource[], problems?: string[]}} Quota
 * @typedef {{name: string, since: string, reason: string}} Pod
 * @typedef {{text: string, pods: number}} Reason
 * @typedef {{name: string, source: string, role: string, state: string, error: string, pods: number}} Plugin
 * @typedef {{id: string, model: string, memoryMiB: number, cores: number, closed: string, usedMiB: number,
 *   usedCores: number, pods?: string[], share: number}} Card
 */

/** @param {Content[]} content */
const text = (...content) => element("td", "", ...content);
/** @param {Content[]} content */
const name = (...content) => element("td", "name", ...content);
/** @param {Content[]} content */
const figure = (...content) => element("td", "figure", ...content);
/** @param {HTMLElement[]} cells */
const row = (...cells) => element("tr", "", ...cells);
/** @param {string} message */
const problem = (message) => element("div", "problem", message);

/**
 * @param {string[]} headings
 * @param {HTMLElement[]} rows
 */
function table(headings, rows) {
  return element("table", "", element("thead", "", row(...headings.map((h) => element("th", "", h)))), element("tbody", "", ...rows));
}

/** @param {number} share */
function meter(share) {
  const bar = element("i", "");
  bar.style.width = `${Math.min(100, 100 * share)}%`;
  return element("span", "meter", bar);
}

/** @param {Capped<Quota>} list */
export function quotas(list) {
  if (!list.total) return [note("No quotas.")];
  const rows = list.items.flatMap((quota) => {
    const title = name(quota.name);
    title.style.paddingLeft = `${14 * quota.depth}px`;
    const resources = quota.resources ?? [{ name: "-", min: "-", max: "-", runtime: "-", used: "-", share: 0 }];
    title.rowSpan = resources.length;
    const problems = (quota.problems ?? []).map((message) => element("tr", "continued", Object.assign(text(problem(message)), { colSpan: 7 })));
    return resources.map((r, i) => {
      const cells = [figure(r.name), figure(meter(r.share), r.used), figure(r.min), figure(r.runtime), figure(r.max)];
      return i === 0 ? row(title, ...cells, figure(count(quota.waiting))) : element("tr", "continued", ...cells, figure());
    }).concat(problems);
  });
  return [...omitted(list, "from the top; filter by name for others"), table(["Quota", "Resource", "Used", "Min", "Runtime", "Max", "Waiting"], rows)];
}

/** @param {Capped<Reason>} list */
export function reasons(list) {
  // A few pods are quicker to read than their summary.
  if (list.items.reduce((pods, reason) => pods + reason.pods, 0) < 5) return [];
  const rows = list.items.map((reason) => row(figure(count(reason.pods)), text(reason.text)));
  return [table(["Pods", "Commonest reasons"], rows), element("h3", "", "Oldest first")];
}

/** @param {Capped<Pod>} list */
export function waiting(list) {
  if (!list.total) return [note("No waiting pods.")];
  const rows = list.items.map((pod) => {
    const since = new Date(pod.since), today = since.toDateString() === new Date().toDateString();
    return row(name(pod.name), figure(today ? since.toLocaleTimeString() : since.toLocaleDateString()), text(pod.reason));
  });
  return [...omitted(list, "by age; filter by name or reason for others"), table(["Pod", "Since", "Reason"], rows)];
}

/** @param {Capped<Plugin>} list */
export function plugins(list) {
  if (!list.total) return [note("No Plugin resources, and no running pod that names a plugin.")];
  const rows = list.items.map((p) => row(name(p.name, problem(p.error)), text(p.source), figure(p.role || "-"), figure(p.state || "-"),
    figure(p.pods ? count(p.pods) : "-")));
  return [...omitted(list, "resources first"), table(["Plugin", "Known from", "Role", "State", "Pods scored"], rows)];
}

/** @param {{node: string, cards?: Card[]}} picked */
export function cards({ node, cards }) {
  if (!node) return [];
  if (!cards) return [note(`There is no node ${node} with cards.`)];
  /**
   * @param {number} used
   * @param {number} size
   */
  const part = (used, size) => figure(size ? `${count(used)} of ${count(size)}` : "-");
  const rows = cards.map((card, i) => row(name(`${i}: ${card.id || "unnamed"}`, problem(card.closed)), name(card.model),
    figure(meter(card.share), `${Math.round(100 * card.share)}%`), part(card.usedMiB, card.memoryMiB), part(card.usedCores, card.cores),
    text((card.pods ?? []).join(", "))));
  const close = element("a", "", "close");
  close.href = "#";
  close.id = "close";
  return [element("h3", "", `${node} · ${several(cards.length, "card")} · `, close), table(["Card", "Model", "Allocated", "MiB", "Cores", "Pods"], rows)];
}
