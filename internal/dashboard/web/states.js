// Shows how many jobs are in each state: as a bar, in words, and as a filter.

import { h } from "./dom.js";
import { number, sentence } from "./format.js";
import { tabs } from "./parts.js";

/** @typedef {Record<string, number>} Counts */

const order = ["succeeded", "failed", "cancelled", "stopping", "running", "starting", "staging", "queued", "paused"];

/** The states that each choice of the filter finds. */
const groups = {
  queued: ["queued", "paused"],
  running: ["running", "starting", "staging", "stopping"],
  succeeded: ["succeeded"],
  failed: ["failed"],
  cancelled: ["cancelled"],
};

/**
 * @param {Counts} counts
 * @param {string[]} [states]
 */
export function total(counts, states = order) {
  return states.reduce((sum, state) => sum + (counts[state] ?? 0), 0);
}

/**
 * A small bar, and beside it the same in words.
 * @param {Counts} counts
 */
export function progress(counts) {
  const states = order.filter((state) => counts[state]);
  return h("span.progress", {},
    h("span.meter.by-state", { "aria-hidden": "true" },
      states.map((state) => h("i", { class: state, style: { "flex-grow": String(counts[state]) } }))),
    h("span.quiet", {}, states.map((state) => `${number(counts[state])}\u00a0${state}`).join(", ")));
}

/**
 * @param {import("./page.js").Page} page
 * @param {Counts} counts
 */
export function stateTabs(page, counts) {
  return tabs(page, "state", "State", Object.entries({ "": order, ...groups }).map(([value, states]) =>
    [value, [sentence(value || "all"), h("span.quiet", {}, number(total(counts, states)))]]));
}
