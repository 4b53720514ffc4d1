// @ts-check
// What the server sends. state.go and panel.go say what the fields mean.

/**
 * @template T
 * @typedef {{items: T[], total: number}} Capped
 */
/**
 * @typedef {{cards: number, idle: number, tainted: number, closed: number, allocated: number, memoryMiB: number, usedMiB: number}} Stock
 * @typedef {Stock & {nodes: number, running: number, waiting: number}} Totals
 * @typedef {{node: string, levels: number[], tainted?: boolean}} Tile
 * @typedef {Stock & {name: string, nodes: number, tiles: Tile[]}} Model
 * @typedef {{name: string, pod: string, pods: number, since?: string, wants: string, quota: string, summary: string, details?: string,
 *   place: number, policy?: string, expectedStart?: string, roomKept?: boolean, keptOn?: string[]}} Workload
 * @typedef {{text: string, pods: number}} Counted
 * @typedef {{name: string, used: string, guarantee: string, borrowed: string, runtime: string, limit: string,
 *   usedPart: number, guaranteePart: number}} Resource
 * @typedef {{name: string, note?: string, depth: number, waiting: number, resources?: Resource[], hours?: number[], problems?: string[]}} Team
 * @typedef {{name: string, node: string, holds?: string[]}} Running
 * @typedef {{name: string, source: string, role: string, state: string, error: string, pods: number}} Plugin
 * @typedef {{id: string, model: string, memoryMiB: number, cores: number, slots: number, closed: string, usedMiB: number,
 *   usedCores: number, usedSlots: number, tenants?: {pods?: string[], claim?: string}[], share: number}} Card
 * @typedef {{closed: string, taints: string, cards?: Card[], keptFor?: string[]}} NodePanel
 * @typedef {{plugins: {name: string, weight: number}[], nodes: {node: string, scores: number[]}[]}} Decision
 * @typedef {{quota: string, running?: Running, decision?: Decision, waiting?: Workload}} PodPanel
 * @typedef {{name: string, refusal?: string, limit?: string, unusableModels?: string[]}} QuotaAnswer
 * @typedef {{problem?: string, state?: string, node?: string, summary?: string, notes?: string[], quota?: QuotaAnswer,
 *   figures?: string[][], nodes?: number, refusals?: {by: string, reason: string, meaning?: string, nodes: number, example: string}[],
 *   nearest?: {node: string, by: string, reason: string, lacks?: string[]}, decision?: Decision}} Explained
 * @typedef {{loading: boolean, failing: boolean, problems?: string[], unread?: string[], cluster: string, totals: Totals,
 *   models: Capped<Model>, queue: Capped<Workload>, queueNote?: string, reasons: Capped<Counted>, teams: Capped<Team>, usageNote?: string,
 *   running: Capped<Running>, plugins: Capped<Plugin>, node?: NodePanel, pod?: PodPanel}} State
 */
export {};
