// @ts-check
import { byID, element, several } from "./dom.js";

/**
 * Levels has a row for each node, with each card's allocation in percent, or -1 if it takes no new pods.
 * @typedef {{model: string, nodes: string[], levels: number[][]}} Group
 */

const cardsInRow = 8;
const smallestCell = 3, largestCell = 18;
// Cells shrink until the map is about this high.
const wantedHeight = 300;

const style = getComputedStyle(document.documentElement);
/** @param {string} name */
const colour = (name) => style.getPropertyValue(name).trim();
/** @param {string} name */
const channels = (name) => [1, 3, 5].map((at) => parseInt(colour(name).slice(at, at + 2), 16));
const [least, most] = [channels("--least"), channels("--most")];
const shades = [colour("--closed"), colour("--idle")].concat(Array.from({ length: 100 },
  (_, step) => `rgb(${least.map((from, i) => Math.round(from + (most[i] - from) * step / 99)).join()})`));

/**
 * Returns a figure for each group, with a block of cells for each node.
 * @param {Group[]} groups
 * @param {number} width
 * @param {(node: string) => void} pick
 */
export function heatMap(groups, width, pick) {
  const cards = groups.reduce((sum, group) => group.levels.reduce((n, row) => n + row.length, sum), 0);
  const cell = Math.max(smallestCell, Math.min(largestCell, Math.floor(Math.sqrt(width * wantedHeight / cards / 2))));
  return groups.map((group) => element("figure", "",
    element("figcaption", "", `${group.model} · ${several(group.nodes.length, "node")}`), draw(group, cell, width, pick)));
}

/**
 * @param {Group} group
 * @param {number} cell
 * @param {number} width
 * @param {(node: string) => void} pick
 */
function draw(group, cell, width, pick) {
  const largest = group.levels.reduce((n, row) => Math.max(n, row.length), 1);
  const across = Math.min(cardsInRow, largest), gap = Math.ceil(cell / 3), seam = cell > 5 ? 1 : 0;
  const label = cell === largestCell && across >= 4 ? 15 : 0;
  const blockWidth = across * cell + 2 * gap, blockHeight = label + Math.ceil(largest / across) * cell + gap;
  const columns = Math.max(1, Math.min(group.nodes.length, Math.floor(width / blockWidth)));
  const size = [columns * blockWidth, Math.ceil(group.nodes.length / columns) * blockHeight];

  const canvas = element("canvas", "");
  canvas.role = "img";
  canvas.ariaLabel = `Allocation of the cards of ${group.model}`;
  [canvas.width, canvas.height] = size.map((pixels) => Math.ceil(pixels * devicePixelRatio));
  [canvas.style.width, canvas.style.height] = size.map((pixels) => `${pixels}px`);
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  group.levels.forEach((levels, n) => {
    const x = n % columns * blockWidth, y = Math.floor(n / columns) * blockHeight;
    if (label) {
      pen.fillStyle = colour("--faint");
      pen.fillText(shorten(pen, group.nodes[n], across * cell), x, y + 11);
    }
    levels.forEach((level, c) => {
      pen.fillStyle = shades[level + 1];
      pen.fillRect(x + c % across * cell, y + label + Math.floor(c / across) * cell, cell - seam, cell - seam);
    });
  });

  /** @param {PointerEvent} event */
  const under = ({ offsetX: x, offsetY: y }) => {
    const n = Math.floor(y / blockHeight) * columns + Math.floor(x / blockWidth), column = Math.floor(x % blockWidth / cell);
    const card = column < across ? Math.floor((y % blockHeight - label) / cell) * across + column : -1;
    return { node: group.nodes[n], card, level: group.levels[n]?.[card] };
  };
  canvas.onpointerdown = (event) => pick(under(event).node ?? "");
  canvas.onpointermove = (event) => {
    const { node, card, level } = under(event), tip = byID("tip");
    tip.hidden = node === undefined;
    tip.textContent = level === undefined ? node : `${node}, card ${card}: ${level < 0 ? "takes no new pods" : `${level}%`}`;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - 310))}px`;
    tip.style.top = `${event.clientY + 16}px`;
  };
  return canvas;
}

/**
 * Nodes' names differ at their ends, so that is what is kept.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} name
 * @param {number} width
 */
function shorten(pen, name, width) {
  let text = name;
  for (let kept = 30; kept > 0 && pen.measureText(text).width > width; kept--) text = `…${name.slice(-kept)}`;
  return text;
}
