// All the jobs that are kept, newest first.

import { address, get } from "../api.js";
import { h } from "../dom.js";
import { distance, lasted, localised, moment, number, sentence } from "../format.js";
import { live } from "../live.js";
import { badge, command, empty, heading, jobLink, menu, nothingMatches, pager, searchField, shortID, table, tabs, team, teamMenu } from "../parts.js";

/** @typedef {import("../page.js").Page} Page */

const states = ["queued", "running", "succeeded", "failed", "cancelled"];
const mostTags = 2;

export const jobFilters = ["q", "team", "user", "state", "like", "offset"];

/**
 * @param {Page} page
 * @param {string} path
 * @returns {(signal: AbortSignal) => Promise<api.JobList>}
 */
export function jobLoader(page, path) {
  return (signal) => get(address(path, Object.fromEntries(jobFilters.map((name) => [name, page.filter(name)]))), signal);
}

/** @param {Page} page */
export function jobFields(page) {
  return [searchField(page, "Name, ID, tag, user or team"), teamMenu(page), menu(page, "user", "User", [["", "Everyone's"], [live.pulse.user, "Mine"]])];
}

/** @param {Page} page */
export function showJobs(page) {
  page.keepFresh(jobLoader(page, "/dashboard/jobs"), (list) => {
    const tab = (/** @type {string} */ state, /** @type {number} */ jobs) => /** @type {[string, import("../dom.js").Child]} */ ([state, [sentence(state || "all"), h("span.quiet", {}, number(jobs))]]);
    const all = Object.values(list.counts).reduce((sum, jobs) => sum + jobs, 0);
    return [
      heading("Jobs", page.filter("like") ? ["Those that wait in one line with ", jobLink(page.filter("like"))] : "Newest first"),
      h("div.toolbar", {}, jobFields(page), tabs(page, "state", "State", [tab("", all), ...states.map((state) => tab(state, list.counts[state] ?? 0))])),
      h("section.card", {}, list.rows.length > 0 ? [jobTable(list.rows), pager(page, list)]
        : jobFilters.some((name) => page.filter(name)) ? nothingMatches(page, "jobs", jobFilters)
        : empty("No jobs yet", "Submit one from a terminal, and it appears here at once.", command("berth run --gpu 1 -- printenv CUDA_VISIBLE_DEVICES"))),
    ];
  });
}

/** @param {api.JobRow} job */
export function jobCell(job) {
  const tags = (job.tags ?? []).filter((tag) => tag !== job.array?.name).slice(0, mostTags).map((tag) => h("a.tag", { href: address("/jobs", { q: tag }), tabindex: -1, title: tag }, tag));
  return h("span.job", {}, jobLink(job.id, job.name), job.name && h("span.id", {}, shortID(job.id)), tags,
    job.array && h("a.tag", { href: address("/jobs", { q: job.array.name }), tabindex: -1, title: `Its index in ${job.array.name}` }, `#${job.array.index}`));
}

/** @param {api.JobRow[]} jobs */
export function jobTable(jobs) {
  return table("jobs", ["Job.lead", "State", "Owner", "Needs", "Submitted.number", "Ran for.number", "Status.prose"], jobs.map((job) => {
    const status = job.site && ["running", "completed"].includes(job.reason.code) ? `on ${job.site}${job.tasks && job.tasks > 1 ? ` and ${number(job.tasks - 1)} more` : ""}` : localised(job.reason.message);
    return {
      key: job.id,
      cells: [
        jobCell(job), badge(job.state), team(job.team, job.user), job.needs,
        h("time", { datetime: job.submitted_at, title: moment(job.submitted_at, true) }, distance(job.submitted_at)),
        job.started_at && lasted(job.started_at, job.finished_at), h("span.line.quiet", { title: status }, status),
      ],
    };
  }));
}
