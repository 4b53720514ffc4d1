// @ts-check
import * as cards from "./cards.js";
import { byID, element, update } from "./dom.js";
import * as lists from "./lists.js";
import * as panels from "./panel.js";
import { note, problem } from "./parts.js";

/** @import {Content} from "./dom.js" */
/** @import {Explained, State} from "./types.js" */

// In milliseconds: between two requests, until the page says that one is unanswered, and until it is given up.
const pause = 1000, patience = 4000, longestWait = 30_000;
const filter = /** @type {HTMLInputElement} */ (byID("filter")), panel = /** @type {HTMLDialogElement} */ (byID("panel"));
// The filter and the picked node or pod are kept in the address, so that a view can be linked to and Back undoes a pick.
const view = () => new URLSearchParams(location.hash.slice(1));

/** @type {State | undefined} */
let state;
// tag names the version of the cluster that the state is of.
let tag = "", timer = 0, request = new AbortController();
/** @type {Date | undefined} */
let heard;
// The map is too large to compare element by element when nothing in it has changed.
let mapped = "";
/** @type {Map<string, string>} */
const stops = new Map();
/** @type {{pod: string, at: Date, answer?: Explained}} */
let asked = { pod: "", at: new Date() };

/**
 * @param {string} id
 * @param {Content[]} content
 */
const show = (id, content) => update(byID(id), content);

/**
 * @param {string} status
 * @param {string[]} problems
 */
function showStatus(status, problems, stale = false) {
  show("status", [status]);
  show("problems", problems.map((text) => element("p", "problem", text)));
  document.body.classList.toggle("stale", stale);
}

function showSilence() {
  const since = heard ? `, so this is the cluster as of ${heard.toLocaleTimeString()}` : "";
  showStatus("Out of date", [`inlayctl does not answer${since}. Check that it still runs; the page keeps trying.`], true);
}

/** @param {State} s */
function render(s) {
  showStatus(s.loading ? "Reading the cluster…" : s.failing ? "Incomplete or out of date" : "Live", s.problems ?? [], s.failing);
  show("cluster", [s.cluster]);
  // A part of the cluster would show cards as idle that are not.
  if (s.loading) return;
  /**
   * Returns a note for a part that is drawn from a resource which has never been read.
   * @param {string[]} resources
   */
  const unknown = (...resources) => {
    const unread = resources.find((resource) => s.unread?.includes(resource));
    return unread ? [note(`Unknown until the ${unread} can be read.`)] : undefined;
  };
  const sought = view().get("filter")?.trim();
  /**
   * Returns a note for an empty list.
   * @param {{total: number}} list
   * @param {string} things
   */
  const none = (list, things) => list.total ? undefined : [note(sought ? `No ${things} match “${sought}”.` : `No ${things}.`)];

  const noCards = unknown("nodes", "pods") ?? none(s.models, "nodes with cards"), drawn = noCards ? [] : s.models.items, picture = JSON.stringify(drawn);
  show("totals", unknown("nodes", "pods") ?? lists.totals(s.totals));
  show("models", noCards ?? cards.models(s.models));
  if (picture !== mapped) show("map", cards.map(drawn, stops));
  mapped = picture;
  // A few pods are quicker to read than their summary.
  show("reasons", [...problem(s.queueNote), ...s.queue.total >= 5 ? lists.reasons(s.reasons) : []]);
  show("queue", unknown("pods") ?? none(s.queue, "waiting pods") ?? lists.queue(s.queue));
  show("teams", unknown("quotas", "nodes", "pods") ?? none(s.teams, "quotas") ?? [...s.usageNote ? [note(s.usageNote)] : [], ...lists.teams(s.teams)]);
  show("running", unknown("pods") ?? none(s.running, "running pods") ?? lists.running(s.running));
  show("plugins", (s.plugins.total ? undefined : unknown("plugins", "pods")) ?? lists.plugins(s.plugins));

  const pod = view().get("pod");
  if (pod && s.pod?.waiting && asked.pod !== pod) explain(pod);
  if (panel.open) show("panel-body", unknown("nodes", "pods") ?? (pod ? panels.pod(s.pod, asked) : panels.node(s.node)));
}

/** @param {string} pod */
async function explain(pod) {
  /** @type {typeof asked} */
  const question = asked = { pod, at: new Date() };
  try {
    const response = await fetch(`explain?${new URLSearchParams({ pod })}`, { method: "POST", signal: AbortSignal.timeout(longestWait) });
    question.answer = await response.json();
  } catch {
    question.answer = { problem: "There is no explanation, because inlayctl does not answer." };
  }
  poll();
}

async function poll() {
  clearTimeout(timer);
  request.abort();
  const own = request = new AbortController(), watchdog = setTimeout(() => own === request && showSilence(), patience);
  /** @type {State | undefined} */
  let fresh;
  try {
    const response = await fetch(`state?${view()}`, { headers: { "If-None-Match": tag }, signal: AbortSignal.any([own.signal, AbortSignal.timeout(longestWait)]) });
    fresh = response.status === 304 ? state : await response.json();
    if (own === request) tag = response.headers.get("ETag") ?? "";
  } catch {
    // The browser's own words for a failure tell a person nothing.
  }
  clearTimeout(watchdog);
  if (own !== request) return;
  if (!document.hidden) timer = setTimeout(poll, pause);
  if (!fresh) return showSilence();
  heard = new Date();
  render(state = fresh);
}

function refresh() {
  const now = view(), title = now.get("pod") ? `Pod ${now.get("pod")}` : now.get("node") ? `Node ${now.get("node")}` : "";
  filter.value = now.get("filter") ?? "";
  if (title !== byID("panel-title").textContent) {
    show("panel-title", [title]);
    show("panel-body", []);
    asked = { pod: "", at: new Date() };
    if (!title) panel.close();
    else if (panel.open) byID("close").focus();
    else panel.show();
  }
  tag = "";
  poll();
}

/**
 * @param {Record<string, string>} changes an empty value removes its key
 * @param {"pushState" | "replaceState"} how
 */
function change(changes, how) {
  const next = view();
  for (const [key, value] of Object.entries(changes)) {
    if (value) next.set(key, value);
    else next.delete(key);
  }
  if (`${next}` !== `${view()}`) history[how](null, "", `#${next}`);
  refresh();
}

const closed = { node: "", pod: "" };

filter.oninput = () => change({ filter: filter.value }, "replaceState");
document.onclick = ({ target }) => {
  const button = target instanceof Element ? target.closest("button") : null, { opens, jumps, key = "" } = button?.dataset ?? {};
  if (opens) change({ ...closed, [opens]: key }, "pushState");
  else if (jumps) byID(jumps).scrollIntoView();
  else if (button?.id === "close") change(closed, "replaceState");
  else if (button?.id === "again") {
    explain(asked.pod);
    poll();
  }
};
document.onkeydown = (event) => {
  if (event.key !== "Escape" || !panel.open) return;
  event.preventDefault();
  change(closed, "replaceState");
};
byID("map").onkeydown = (event) => {
  const next = event.target instanceof HTMLButtonElement && !event.altKey && !event.metaKey && cards.neighbour(event.target, event.key);
  if (!next) return;
  event.preventDefault();
  next.focus();
};
byID("map").addEventListener("focusin", ({ target }) => {
  if (!(target instanceof HTMLButtonElement) || !target.parentElement) return;
  target.parentElement.querySelector("[tabindex='0']")?.setAttribute("tabindex", "-1");
  target.tabIndex = 0;
  stops.set(target.parentElement.dataset.key ?? "", target.dataset.key ?? "");
});
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  showStatus("Catching up…", []);
  poll();
});
refresh();
