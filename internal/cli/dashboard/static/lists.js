// @ts-check
// The totals, the queue, the teams, the running pods and the plugins.
import { element, keyed } from "./dom.js";
import { count, fact, figure, fold, meter, name, note, omitted, opener, openers, problem, row, several, span, table, text } from "./parts.js";

/** @import {Capped, Counted, Plugin, Running, Team, Totals, Workload} from "./types.js" */

/** @param {Totals} t */
export function totals(t) {
  return [
    [`${(100 * t.allocated / Math.max(1, t.cards)).toFixed(1)}%`, "of cards allocated"], [count(t.nodes), "nodes"], [count(t.cards), "cards"],
    [count(t.idle), "idle"], ...t.tainted ? [[count(t.tainted), "idle but tainted"]] : [], [count(t.closed), "take no new pods"],
    [count(t.running), "pods running"], [count(t.waiting), "pods waiting"],
  ].map(([amount, what]) => element("div", "", element("b", "", amount), " ", element("span", "", what)));
}

/** @param {Capped<Counted>} list */
export function reasons(list) {
  const rows = list.items.map((reason) => row(reason.text, figure(count(reason.pods)), text(reason.text)));
  return [fold(list.total > list.items.length ? `The ${list.items.length} commonest of ${count(list.total)} reasons` : "Waiting pods by reason",
    table(["Pods", "Reason"], rows))];
}

/** @param {Workload} w */
export function why(w) {
  const details = [w.details, w.policy && `The queue policy says: ${w.policy}.`].flatMap((line) => line ? [element("p", "", line)] : []);
  return details.length ? fold(w.summary, ...details) : w.summary;
}

/**
 * Says when a workload is expected to start, and where room is kept for it.
 * @param {Workload} w
 */
export function outlook(w) {
  const left = w.expectedStart ? Date.parse(w.expectedStart) - Date.now() : NaN;
  const start = left > 1000 ? `Room is expected in ${span(left)}. ` : left <= 1000 ? "Room is expected about now. " : "";
  const kept = !w.roomKept ? [] : w.keptOn ? ["Room is kept on ", ...openers("node", w.keptOn), "."] : ["Room is kept."];
  return start || kept.length ? [element("div", "outlook", start, ...kept)] : [];
}

/** @param {Workload} w */
export const waited = (w) => w.since ? span(Date.now() - Date.parse(w.since)) : "";

/** @param {Capped<Workload>} list */
export function queue(list) {
  const rows = list.items.map((w) => row(w.name, figure(w.place ? count(w.place) : "-"),
    name(opener("pod", w.pod, w.name), w.pods > 1 ? note(`a group, ${several(w.pods, "pod")}`) : ""), fact(w.wants), fact(w.quota), figure(waited(w)),
    text(why(w), ...outlook(w))));
  return [...omitted(list, "from the front; filter for others"), table(["Place", "Workload", "Asks for", "Team", "Waited", "Why it waits"], rows)];
}

/** @param {number[]} hours */
function history(hours) {
  const most = Math.max(...hours), sum = hours.reduce((a, b) => a + b);
  const days = hours.map((amount, i) => `${new Date(Date.now() - (hours.length - 1 - i) * 86400_000).toISOString().slice(0, 10)}: ${count(amount)}`);
  const chart = element("span", "history", ...hours.map((amount, i) => {
    const bar = element("i", "");
    bar.style.height = amount ? `max(1px, ${(100 * amount / most).toFixed()}%)` : "0";
    bar.title = `${days[i]} card-hours`;
    return bar;
  }));
  chart.role = "img";
  chart.ariaLabel = `Card-hours by day: ${days.filter((_, i) => hours[i]).join(", ") || "none"}`;
  return [chart, count(sum)];
}

/** @param {Capped<Team>} list */
export function teams(list) {
  const headings = ["Team", "Resource", "In use", "Guarantee", "Borrowed", "Share now", "Limit", "Pods waiting", "Card-hours, 14 days"];
  const rows = list.items.flatMap((team) => {
    const title = name(team.name, team.note ? note(team.note) : "", ...(team.problems ?? []).flatMap(problem));
    title.style.paddingLeft = `${14 * team.depth}px`;
    if (!team.resources) return [row(team.name, Object.assign(title, { colSpan: headings.length }))];
    return team.resources.map((r, i) => {
      const cells = [name(r.name), figure(meter(r.usedPart, r.guarantee ? r.guaranteePart : undefined), r.used), figure(r.guarantee), figure(r.borrowed),
        figure(r.runtime), figure(r.limit)];
      return i === 0
        ? row(team.name, title, ...cells, figure(count(team.waiting)), figure(...team.hours ? history(team.hours) : []))
        : keyed(`${team.name} ${r.name}`, element("tr", "continued", name(), ...cells, figure(), figure()));
    });
  });
  return [...omitted(list, "from the top; filter by name for others"), table(headings, rows)];
}

/** @param {Capped<Running>} list */
export function running(list) {
  const rows = list.items.map((pod) => row(pod.name, name(opener("pod", pod.name)), name(opener("node", pod.node)), text((pod.holds ?? []).join("; "))));
  return [...omitted(list, "newest first; filter by pod, node or team for others"), table(["Pod", "Node", "Holds"], rows)];
}

/** @param {Capped<Plugin>} list */
export function plugins(list) {
  if (!list.total) return [note("No Plugin resources, and no running pod that names a plugin.")];
  const rows = list.items.map((p) => row(`${p.source} ${p.name}`, name(p.name, ...problem(p.error)), text(p.source), figure(p.role), figure(p.state),
    figure(p.pods ? count(p.pods) : "")));
  return [...omitted(list, "resources first"), table(["Plugin", "Known from", "Role", "State", "Pods scored"], rows)];
}
