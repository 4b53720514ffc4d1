// @ts-check
// What the panel shows of one node or one pod.
import { element, keyed } from "./dom.js";
import { outlook, waited, why } from "./lists.js";
import { count, figure, fold, memory, meter, name, note, opener, openers, problem, row, several, table, text } from "./parts.js";

/** @import {Content} from "./dom.js" */
/** @import {Decision, Explained, NodePanel, PodPanel, QuotaAnswer} from "./types.js" */

/** @param {Content[]} content */
const line = (...content) => element("p", "", ...content);

/** @param {NodePanel | undefined} n */
export function node(n) {
  if (!n) return [note("There is no such node.")];
  const rows = (n.cards ?? []).map((card, i) => row(`${i}`, name(`${i}: ${card.model}`, element("div", "note", card.id), ...problem(card.closed)),
    figure(meter(card.share), `${Math.round(100 * card.share)}%`), figure(memory(card.usedMiB, card.memoryMiB)),
    figure(card.cores ? `${Math.round(100 * card.usedCores / card.cores)}%` : ""), figure(`${count(card.usedSlots)} of ${count(card.slots)}`),
    text(...(card.tenants ?? []).map(({ pods = [], claim }) => element("div", "", ...openers("pod", pods),
      !claim ? "" : element("div", "note", pods.length ? `by claim ${claim}` : `claim ${claim}, with no pod`))))));
  return [
    ...problem(n.closed && `It takes no new pods: ${n.closed}.`),
    ...n.taints ? [line(`It takes only pods that tolerate ${n.taints}.`)] : [],
    ...n.keptFor ? [line("Room here is kept for ", ...openers("pod", n.keptFor), ".")] : [],
    rows.length ? table(["Card", "Allocated", "Memory", "Cores", "Slots", "Pods"], rows) : note("It has no cards."),
  ];
}

/** @param {Decision} d */
function scores(d) {
  const rows = d.nodes.map(({ node, scores }) => row(node, name(opener("node", node)),
    ...[scores.reduce((sum, score, i) => sum + score * d.plugins[i].weight, 0), ...scores].map((score) => figure(score.toFixed(2)))));
  return table(["Node", "Total", ...d.plugins.map((p) => p.weight === 1 ? p.name : `${p.name} (×${p.weight})`)], rows);
}

/** @param {QuotaAnswer} quota */
function verdict({ name, refusal, limit, unusableModels }) {
  if (refusal) return `Quota ${name} refuses it.`;
  if (limit) return `Quota ${name} refuses it some cards, and none of the others is to be had.`;
  if (unusableModels) return `Quota ${name} does not refuse it, but it cannot use the idle cards of ${unusableModels.join(", ")}.`;
  return `Quota ${name} has room for it.`;
}

/** @param {Explained} e */
function explanation(e) {
  if (e.problem) return problem(e.problem);
  const { quota, nearest, refusals = [], figures: [headings, ...figures] = [] } = e;
  const refused = refusals.reduce((sum, refusal) => sum + refusal.nodes, 0);
  return [
    e.node ? line(e.state === "Fits" ? "It would go to " : "It is on ", opener("node", e.node), ".") : line(e.summary ?? "It cannot run now."),
    ...e.notes ? [element("ul", "", ...e.notes.map((said) => element("li", "", said.replace(/^(it|its|room|all|group) /, (word) => word[0].toUpperCase() + word.slice(1)))))] : [],
    ...quota ? [keyed("quota", fold(verdict(quota), line(quota.refusal ?? quota.limit ?? ""),
      table(headings ?? [], figures.map(([resource, ...amounts]) => row(resource, name(resource), ...amounts.map((amount) => figure(amount)))))))] : [],
    ...refused ? [keyed("refusals", fold(`${count(refused)} of ${several(e.nodes ?? 0, "node")} refused it.`, table(["Nodes", "Because", "For example"],
      refusals.map((r) => row(r.by + r.reason, figure(count(r.nodes)), text(r.meaning ?? r.reason, element("div", "note", r.meaning ? `${r.by}: ${r.reason}` : r.by)),
        name(opener("node", r.example)))))))] : [],
    ...nearest ? [line("The nearest miss is ", opener("node", nearest.node), nearest.lacks ? ":" : `: ${nearest.reason}.`),
      element("ul", "", ...(nearest.lacks ?? []).map((lack) => element("li", "", lack)))] : [],
    ...e.decision ? [scores(e.decision)] : [],
  ];
}

/**
 * @param {PodPanel | undefined} p
 * @param {{at: Date, answer?: Explained}} asked
 */
export function pod(p, asked) {
  if (!p) return [note("There is no such pod.")];
  const { running, waiting } = p;
  if (running) {
    return [
      element("p", "lead", "It runs on ", opener("node", running.node), "."),
      line(`It holds ${running.holds?.join("; ") ?? "no cards"}, and counts for team ${p.quota}.`),
      ...p.decision ? [element("h3", "", "The scores when it was placed"), scores(p.decision)] : [note("It has no record of a decision by Inlay.")],
    ];
  }
  if (!waiting) return [note("It has ended.")];
  const facts = [
    waiting.place && `It is number ${count(waiting.place)} in line.`, waiting.since && `It has waited ${waited(waiting)}.`,
    waiting.pods > 1 && `It is one of ${several(waiting.pods, "pod")} of group ${waiting.name}.`, waiting.wants && `It asks for ${waiting.wants}.`,
    `Its team is ${p.quota}.`,
  ];
  const again = element("button", "link", "Try it again");
  again.id = "again";
  return [
    element("div", "lead", why(waiting)), line(facts.filter(Boolean).join(" ")), ...outlook(waiting),
    element("h3", "", `Tried on every node at ${asked.at.toLocaleTimeString()}`),
    keyed("answer", element("div", "", ...asked.answer ? explanation(asked.answer) : [note("Asking the scheduler…")])), keyed("again", line(again)),
  ];
}
