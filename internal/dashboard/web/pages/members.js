// An array's members by state: a table for a sweep of several variables, and otherwise tiles.

import { address } from "../api.js";
import { h } from "../dom.js";
import { card, icon, jobPath, pager, parameter } from "../parts.js";
import { progress, stateTabs } from "../states.js";

/** @typedef {[name: string, values: string[]][]} Sweep */
/** @typedef {{id: string, index: number, state: string, point: [name: string, value: string][]}} Member */

/** A table with more columns has no room to write the state in each cell. */
const mostColumnsWithWords = 8;

/** Any other state is that of a member which has been placed. @type {Record<string, Parameters<typeof icon>[0]>} */
const marks = { queued: "queue", paused: "paused", succeeded: "succeeded", failed: "failed", cancelled: "cancelled" };

/**
 * @param {import("../page.js").Page} page
 * @param {api.Job} job
 * @param {api.MemberGrid} grid
 */
export function members(page, job, grid) {
  const sweep = Object.entries(job.spec.sweep ?? {});
  const shown = grid.ranges.flatMap((range) => membersOf(range, sweep));
  const showAll = () => page.setFilters({ state: "" });
  return card("Members", h("a", { href: address("/events", { job: job.id }) }, "Events"),
    h("div.members", {}, progress(grid.counts), stateTabs(page, grid.counts),
      shown.length === 0 ? h("p.blank", {}, "No members match. ", h("button", { onclick: showAll }, "Show all"))
        : grid.columns ? sweepTable(shown, sweep) : tiles(shown)),
    pager(page, grid));
}

/**
 * @param {api.MemberRange} range
 * @param {Sweep} sweep
 * @returns {Member[]}
 */
function membersOf({ first, last, state, id, separate }, sweep) {
  return Array.from({ length: last - first + 1 }, (_, i) => first + i)
    .map((index) => ({ id: separate ? id : `${id}-${index}`, index, state, point: pointAt(sweep, index) }));
}

/**
 * From one index to the next, the last variable changes first.
 * @param {Sweep} sweep
 * @param {number} index
 */
function pointAt(sweep, index) {
  /** @type {Member["point"]} */
  const point = [];
  for (const [name, values] of sweep.toReversed()) {
    point.unshift([name, values[index % values.length]]);
    index = Math.floor(index / values.length);
  }
  return point;
}

/**
 * @param {Member} member
 * @param {import("../dom.js").Child} more
 */
function cell({ id, index, state, point }, more) {
  const label = [`Member ${index}`, state, ...point.map((each) => each.join("="))].join(", ");
  const props = { href: jobPath(id), class: state, "aria-label": label, title: label };
  return h("a.member", props, icon(marks[state] ?? "running"), index, more);
}

/** @param {Member[]} shown */
function tiles(shown) {
  return h("ul.tiles", { style: { "--digits": String(shown.at(-1)?.index).length } }, shown.map((member) =>
    h("li", { key: member.id }, cell(member, member.point.map(([name, value]) => parameter(name, value))))));
}

/**
 * The last variable runs across, and the others down.
 * @param {Member[]} shown
 * @param {Sweep} sweep
 */
function sweepTable(shown, sweep) {
  const down = sweep.slice(0, -1), [across, columns] = sweep[sweep.length - 1];
  const rows = Map.groupBy(shown, ({ index }) => Math.floor(index / columns.length));
  const value = (/** @type {string} */ scope, /** @type {string} */ text) => h("th.value", { scope, title: text }, text);
  return h("div.sweep", {}, h("table.narrow", {},
    h("thead", {},
      h("tr", {}, h("td", { colspan: down.length }), h("th", { scope: "colgroup", colspan: columns.length }, across)),
      h("tr", {}, down.map(([name]) => h("th.corner", { scope: "col" }, name)), columns.map((text) => value("col", text)))),
    h("tbody", {}, [...rows].map(([key, row]) => h("tr", { key },
      row[0].point.slice(0, -1).map(([, text]) => value("row", text)),
      columns.map((_, column) => {
        const member = row.find(({ index }) => index % columns.length === column);
        return h("td", {}, member && cell(member, columns.length <= mostColumnsWithWords && h("span.word", {}, member.state)));
      }))))));
}
