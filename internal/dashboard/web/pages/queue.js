// The jobs that wait, in the order of their turns, with why and until when.

import { address } from "../api.js";
import { h } from "../dom.js";
import { expectedStart, Forecasts } from "../forecasts.js";
import { count, lasted, localised, ordinal } from "../format.js";
import { empty, heading, nothingMatches, pager, table, team } from "../parts.js";
import { progress } from "../states.js";
import { jobCell, jobFields, jobFilters, jobLoader } from "./jobs.js";

/** @param {import("../page.js").Page} page */
export function showQueue(page) {
  const inSight = (/** @type {Element} */ element) => element.getBoundingClientRect().bottom > 0 && element.getBoundingClientRect().top < innerHeight;
  const forecasts = new Forecasts(page, () => [...page.root.querySelectorAll("[data-forecast]")].filter(inSight).map((cell) => cell.getAttribute("data-forecast") ?? ""));
  page.keepFresh(jobLoader(page, "/dashboard/queue"), (list) => [
    heading("Queue", list.total > 0 && `${count(list.counts.queued, "job")}, in the order of their turns`),
    h("div.toolbar", {}, jobFields(page)),
    h("section.card", {}, list.rows.length > 0 ? [queueTable(list.rows, forecasts), pager(page, list)]
      : jobFilters.some((name) => page.filter(name)) ? nothingMatches(page, "queued jobs", jobFilters)
      : empty("Nothing is waiting", "A job that cannot start at once appears here, with why it waits and when it should start.", h("a.button", { href: "/jobs" }, "See all jobs"))),
  ]);
}

/**
 * @param {api.JobRow[]} jobs
 * @param {Forecasts} forecasts
 */
function queueTable(jobs, forecasts) {
  return table("queue", ["Job.lead", "Owner", "Needs", "Priority.number", "Waited.number", "Why it waits.prose", "Expected start.labelled"], jobs.map((job) => {
    const plan = forecasts.of(job.id), fresh = plan?.verdict === "now" ? undefined : plan;
    return {
      key: job.id,
      cells: [
        [jobCell(job), job.alike ? h("a.second", { href: address("/jobs", { like: job.id }) }, `and ${count(job.alike, "more job")} like it`) : null],
        team(job.team, job.user), job.needs, job.priority, lasted(job.submitted_at),
        [localised((fresh?.reasons[0] ?? job.reason).message), fresh?.remedies[0] && h("span.second.quiet", {}, fresh.remedies[0]),
          job.counts && progress(job.counts)],
        h("span", { "data-forecast": job.id }, expectedStart(plan, job.held_until), h("span.second.quiet", {}, plan?.position ? `${ordinal(plan.position)} in line for its nodes` : null)),
      ],
    };
  }));
}
