// @ts-check
// The table of card models, and the map with a button for each node.
import { element, keyed } from "./dom.js";
import { count, figure, memory, meter, name, omitted, opener, row, several, table } from "./parts.js";

/** @import {Capped, Model, Tile} from "./types.js" */

// Above this many nodes their names would bury the picture, and show on pointing instead.
const mostNamed = 300;
const smallestCell = 3, largestCell = 17;
// Cells without names shrink until the map covers about this many pixels.
const wantedArea = 200_000;

/** @param {Capped<Model>} list */
export function models(list) {
  const rows = list.items.map((m) => row(m.name, name(m.name), figure(meter(m.allocated / m.cards), `${Math.round(100 * m.allocated / m.cards)}%`),
    figure(`${count(m.allocated)} of ${count(m.cards)}`), figure(count(m.idle), m.tainted ? ` + ${count(m.tainted)} tainted` : ""), figure(count(m.closed)),
    figure(memory(m.usedMiB, m.memoryMiB)), figure(count(m.nodes))));
  return [...omitted(list, "by name; filter for others"), table(["Model", "Allocated", "Cards", "Idle", "Closed", "Memory", "Nodes"], rows)];
}

/**
 * @param {Model[]} list
 * @param {Map<string, string>} stops holds the node of each model at which the Tab key stops, if not the first
 */
export function map(list, stops) {
  const tiles = list.flatMap((model) => model.tiles), named = tiles.length <= mostNamed;
  const cards = tiles.reduce((sum, tile) => sum + tile.levels.length, 0);
  const cell = named ? largestCell : Math.max(smallestCell, Math.min(largestCell, Math.floor(Math.sqrt(wantedArea / cards))));
  const label = named ? withoutDomains(tiles.map((tile) => tile.node)) : () => "";
  return list.map((model) => {
    const group = keyed(model.name, element("div", named ? "tiles named" : "tiles"));
    const stop = model.tiles.find((tile) => tile.node === stops.get(model.name)) ?? model.tiles[0];
    for (const tile of model.tiles) group.append(button(tile, label(tile.node), cell, tile === stop));
    group.role = "toolbar";
    group.ariaLabel = `Nodes with ${model.name}`;
    group.style.setProperty("--cell", `${cell}px`);
    const shown = model.tiles.length < model.nodes ? `${count(model.tiles.length)} of ` : "";
    return keyed(model.name, element("div", "", element("h3", "", `${model.name} · ${shown}${several(model.nodes, "node")}`), group));
  });
}

/**
 * Drops what follows a name's first dot, unless two names would then be alike.
 * @param {string[]} names
 */
function withoutDomains(names) {
  /** @param {string} full */
  const short = (full) => /[a-z]/.test(full) ? full.split(".")[0] : full;
  return new Set(names.map(short)).size === new Set(names).size ? short : (/** @type {string} */ full) => full;
}

/** @param {number} level */
function shade(level) {
  return level < 0 ? "var(--closed)" : level === 0 ? "var(--idle)" : `color-mix(in srgb, var(--most) ${level}%, var(--least))`;
}

/**
 * A node's cards are one gradient, which keeps 5,000 nodes to 10,000 elements.
 * @param {Tile} tile
 * @param {string} label
 * @param {number} cell
 * @param {boolean} stop
 */
function button({ node, levels, tainted }, label, cell, stop) {
  const step = 100 / levels.length, strip = element("i", "");
  const layers = [`linear-gradient(90deg, ${levels.map((level, i) => `${shade(level)} ${i * step}% ${(i + 1) * step}%`).join()})`];
  if (tainted) layers.unshift("var(--hatch)");
  if (cell > 5) layers.unshift(`linear-gradient(270deg, var(--paper) 1px, transparent 0) 0 0 / ${step}% 100%`);
  strip.style.width = `${levels.length * cell}px`;
  strip.style.background = layers.join();

  const idle = levels.filter((level) => level === 0).length, closed = levels.filter((level) => level < 0).length;
  const counts = [[levels.length - idle - closed, "in use"], [idle, "idle"], [closed, "closed"]].filter(([n]) => n).map((part) => part.join(" "));
  const made = opener("node", node, label);
  made.className = "";
  made.title = made.ariaLabel = `${node}: ${[...counts, ...tainted ? ["tainted"] : []].join(", ")}`;
  made.tabIndex = stop ? 0 : -1;
  made.append(strip);
  return made;
}

/**
 * Returns the node that a key leads to from another.
 * @param {HTMLElement} from
 * @param {string} key
 */
export function neighbour(from, key) {
  const all = /** @type {HTMLElement[]} */ (Array.from(from.parentElement?.children ?? [])), at = all.indexOf(from);
  /** @param {HTMLElement} tile */
  const bottom = (tile) => tile.offsetTop + tile.offsetHeight;
  switch (key) {
    case "ArrowRight": return all[at + 1];
    case "ArrowLeft": return all[at - 1];
    case "Home": return all[0];
    case "End": return all.at(-1);
    case "ArrowDown": return all.slice(at).find((tile) => tile.offsetTop >= bottom(from) && tile.offsetLeft >= from.offsetLeft);
    case "ArrowUp": return all.slice(0, at).reverse().find((tile) => bottom(tile) <= from.offsetTop && tile.offsetLeft <= from.offsetLeft);
  }
}
