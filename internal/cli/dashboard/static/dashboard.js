// @ts-check
import { byID, count, element, note, omitted } from "./dom.js";
import { heatMap } from "./heatmap.js";
import * as tables from "./tables.js";

/** @import {Capped, Card, Plugin, Pod, Quota, Reason} from "./tables.js" */
/** @import {Group} from "./heatmap.js" */
/**
 * @typedef {{nodes: number, cards: number, idle: number, closed: number, allocated: number, placed: number, waiting: number}} Totals
 * @typedef {{loading: boolean, failing: boolean, problems?: string[], unread?: string[], cluster: string, totals: Totals,
 *   groups: Capped<Group>, quotas: Capped<Quota>, waiting: Capped<Pod>, reasons: Capped<Reason>, plugins: Capped<Plugin>, cards?: Card[]}} State
 */

const pause = 1000;
const filter = /** @type {HTMLInputElement} */ (byID("filter"));
// The filter and the picked node are kept in the address, so that a view can be linked to.
const view = () => new URLSearchParams(location.hash.slice(1));

/** @type {Map<string, string>} */
const shown = new Map();
// tag names the version of the cluster that the present view has been drawn from.
let tag = "", timer = 0, request = new AbortController();

/**
 * Leaves alone a part whose data is unchanged, so that text can be selected there.
 * @template T
 * @param {string} id
 * @param {T} data
 * @param {(data: T) => (Node | string)[]} build
 */
function show(id, data, build) {
  const key = JSON.stringify(data);
  if (shown.get(id) !== key) byID(id).replaceChildren(...build(data));
  shown.set(id, key);
}

/**
 * @param {string} status
 * @param {string[]} problems
 */
function showStatus(status, problems) {
  show("status", status, () => [status]);
  show("problems", problems, () => problems.map((text) => element("p", "problem", text)));
}

/** @param {Totals} t */
function totals(t) {
  return [
    [`${(100 * t.allocated / Math.max(1, t.cards)).toFixed(1)}%`, "of GPU allocated"], [count(t.nodes), "nodes"], [count(t.cards), "cards"],
    [count(t.idle), "idle"], [count(t.closed), "take no new pods"], [count(t.placed), "pods placed"], [count(t.waiting), "waiting"],
  ].map(([figure, what]) => element("div", "", element("b", "", figure), " ", element("span", "", what)));
}

/** @param {State} state */
function render(state) {
  showStatus(state.loading ? "Reading the cluster…" : state.failing ? "Incomplete or out of date" : "Live", state.problems ?? []);
  show("cluster", state.cluster, (name) => [name]);
  // A part of the cluster would show cards as idle that are not.
  if (state.loading) return;
  /**
   * Returns show, or what puts a note in a part's place if a resource that it is drawn from has never been read.
   * @param {string[]} resources
   * @returns {typeof show}
   */
  const from = (...resources) => {
    const unread = resources.find((resource) => state.unread?.includes(resource));
    return unread ? (id) => show(id, unread, () => [note(`Unknown until the ${unread} can be read.`)]) : show;
  };
  from("nodes", "pods")("totals", state.totals, totals);
  from("nodes", "pods")("map", { groups: state.groups, width: byID("map").clientWidth }, ({ groups, width }) => groups.total
    ? [...heatMap(groups.items, width, (node) => change("node", node)), ...omitted(groups, "by model; filter for others")]
    : [note("No nodes with cards.")]);
  from(...view().has("node") ? ["nodes", "pods"] : [])("node", { node: view().get("node") ?? "", cards: state.cards }, tables.cards);
  from("quotas")("quotas", state.quotas, tables.quotas);
  show("reasons", state.reasons, tables.reasons);
  from("pods")("waiting", state.waiting, tables.waiting);
  from(...state.plugins.total ? [] : ["plugins", "pods"])("plugins", state.plugins, tables.plugins);
}

async function poll() {
  clearTimeout(timer);
  request.abort();
  const { signal } = request = new AbortController();
  try {
    const response = await fetch(`state?${view()}`, { headers: { "If-None-Match": tag }, signal });
    if (response.status !== 304) {
      if (!response.ok) throw new Error(response.statusText);
      render(await response.json());
      tag = response.headers.get("ETag") ?? "";
    }
  } catch (error) {
    if (signal.aborted) return;
    tag = "";
    showStatus("Disconnected", [`inlayctl does not answer, so this page is out of date; trying again. ${error}`]);
  }
  if (!document.hidden) timer = setTimeout(poll, pause);
}

function refresh() {
  tag = "";
  filter.value = view().get("filter") ?? "";
  poll();
}

/**
 * @param {"filter" | "node"} key
 * @param {string} value
 */
function change(key, value) {
  const next = view();
  if (value) next.set(key, value);
  else next.delete(key);
  history.replaceState(null, "", `#${next}`);
  refresh();
}

filter.oninput = () => change("filter", filter.value);
byID("map").onpointerleave = () => { byID("tip").hidden = true; };
byID("node").onclick = (event) => {
  if (event.target !== document.getElementById("close")) return;
  event.preventDefault();
  change("node", "");
};
addEventListener("hashchange", refresh);
addEventListener("resize", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
