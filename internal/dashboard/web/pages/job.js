// One job: where it stands, why it waits, its timeline, its tasks and its output.

import { address, get, request } from "../api.js";
import { confirmThen } from "../dialog.js";
import { h } from "../dom.js";
import { expectedStart, Forecasts } from "../forecasts.js";
import { bytes, count, lasted, localised, moment, number, ordinal, sentence, some } from "../format.js";
import { badge, card, details, heading, jobLink, jobPath, menu, nodeLink, shortID, table, team } from "../parts.js";
import { Logs } from "./logs.js";
import { Timeline } from "./timeline.js";

/** @typedef {import("../page.js").Page} Page */

const firstTasks = 16;

/** @param {Page} page */
export function showJob(page) {
  let reference = page.subject, queued = false;
  const timeline = new Timeline(), logs = new Logs(page), forecasts = new Forecasts(page, () => (queued ? [reference] : []));
  const load = async (/** @type {AbortSignal} */ signal) => {
    /** @type {api.Job} */
    const job = await get(`/v1/jobs/${encodeURIComponent(reference)}`, signal);
    // A name would mean another job to someone else, so the address gets the ID.
    if (job.id !== reference && !signal.aborted) history.replaceState(null, "", jobPath(job.id) + location.search);
    [reference, queued] = [job.id, job.state === "queued"];
    await timeline.update(job.id, signal);
    return job;
  };
  page.keepFresh(load, (job) => {
    const attempt = job.attempts[Number(page.filter("attempt")) - 1] ?? job.attempts.at(-1);
    const attempts = job.attempts.length > 1 && menu(page, "attempt", "Attempt", [["", "Newest attempt"], ...job.attempts.map((each) => /** @type {[string, string]} */ ([String(each.number), `Attempt ${each.number}: ${each.state}`]))]);
    return [
      heading(job.name || shortID(job.id), [badge(job.state), h("span.id", {}, job.id)], !job.finished_at && h("button.danger", { onclick: () => cancel(job) }, "Cancel job")),
      job.state !== "queued" && job.state !== "succeeded" && job.reason.message !== "running" && h("p.notice", { key: "reason", class: job.state === "failed" && "bad" }, localised(job.reason.message)),
      job.warnings?.map((warning) => h("p.notice.warn", { key: warning }, localised(warning))),
      h("section.card", {}, summary(job)),
      h("div.columns", {},
        h("div", {}, job.state === "queued" && why(job, forecasts.of(job.id)), logs.card(job, attempt, attempts), attempt && tasks(page, attempt)),
        h("div", {}, timeline.card(job), card("Spec", null, h("details", {}, h("summary", {}, "As accepted, with the defaults filled in"), h("pre", {}, JSON.stringify(job.spec, null, 2)))))),
    ];
  });
}

/** @param {api.Job} job */
function cancel(job) {
  const effect = job.state === "queued" ? " will leave the queue and lose its place." : ` will be stopped. Its tasks have ${job.spec.grace ?? "a moment"} to exit.`;
  const words = { title: "Cancel this job?", text: [h("b", {}, job.name || shortID(job.id)), ` of ${job.user}${effect}`], keep: "Keep it", confirm: "Cancel job" };
  confirmThen(words, () => request("berth.job.cancel.v1", { id: job.id }));
}

/** @param {api.Pool} pool */
function needsOf({ nodes = 1, resources: { gpu, min_vram: vram } = {} }) {
  const choices = [gpu ?? "0"].flat().map((choice) => (choice === "0" ? "no GPU" : /^[\d.]+$/.test(choice) ? count(Number(choice), "GPU") : choice));
  return `${count(nodes, "node")} with ${choices.join(" or ")}${vram ? ` of at least ${vram}` : ""}`;
}

/** @param {api.Job} job */
function summary({ spec, ...job }) {
  const command = spec.command ?? spec.pools?.[0]?.command, image = spec.image ?? spec.pools?.[0]?.image;
  return [
    details({
      Owner: team(job.team, job.user), Needs: spec.pools?.map((pool) => h("div", {}, needsOf(pool))),
      Submitted: moment(job.submitted_at, true), Waited: lasted(job.submitted_at, job.started_at ?? job.finished_at),
      "Ran for": job.started_at && lasted(job.started_at, job.finished_at), "Time limit": spec.time ?? "none",
      Priority: `${spec.priority ?? 50}${spec.preemptible ? ", preemptible" : ""}`, "Exit code": job.exit_code !== null && String(job.exit_code),
      Reservation: spec.reservation, Image: image, After: spec.after?.slice(0, firstTasks).map((id) => h("div", {}, jobLink(id))),
      Tags: spec.tags?.map((tag) => h("a.tag", { href: address("/jobs", { q: tag }), title: tag }, tag)),
    }),
    command && h("pre.invocation", { tabindex: 0, "aria-label": "Command" }, Array.isArray(command) ? command.map(quoted).join(" ") : command),
  ];
}

/** @param {string} word */
function quoted(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/**
 * @param {api.Job} job
 * @param {api.Plan | undefined} plan
 */
function why(job, plan) {
  const [first = job.reason, ...rest] = plan?.reasons ?? [];
  return card("Why it waits", plan?.position ? `${ordinal(plan.position)} in line for its nodes` : null, h("div.why", {},
    h("p.start", {}, "Expected start: ", expectedStart(plan), plan?.expected_nodes && h("span.quiet", {}, ` on ${some(plan.expected_nodes)}`)),
    h("p", {}, sentence(localised(first.message))),
    rest.length > 0 && h("ul", {}, rest.map((reason) => h("li", {}, localised(reason.message)))),
    plan?.remedies.map((remedy) => h("p.notice.good", { key: remedy }, sentence(remedy)))));
}

/**
 * @param {Page} page
 * @param {api.Attempt} attempt
 */
function tasks(page, attempt) {
  const shown = page.filter("tasks") === "all" ? attempt.tasks : attempt.tasks.slice(0, firstTasks);
  return card("Tasks", `Attempt ${attempt.number} on ${attempt.backend}`,
    table("tasks", ["Task.lead", "State", "Node", "GPUs", "Cores.number", "Memory.number", "Exit code.number"], shown.map((task, i) => ({
      key: String(i),
      cells: [
        taskName(task), badge(task.exit_code === null ? (task.ended ? "ended" : attempt.state) : task.exit_code === 0 ? "succeeded" : attempt.state === "cancelled" ? "cancelled" : "failed"),
        [task.node ? nodeLink(task.node) : task.offer, task.simulated && h("span.quiet", {}, " simulated")],
        task.gpus.length > 0 ? h("span", { title: task.gpus.map((gpu) => gpu.id).join("\n") }, `${number(task.gpus.reduce((sum, gpu) => sum + gpu.milli, 0) / 1000, 2)} × ${task.gpus[0].model}`) : "none",
        number(task.booked.cpu_milli / 1000, 2), task.booked.memory_bytes > 0 && bytes(task.booked.memory_bytes), task.exit_code,
      ],
    }))),
    shown.length < attempt.tasks.length && h("div.pager", {}, h("button", { onclick: () => page.setFilters({ tasks: "all" }) }, `Show all ${count(attempt.tasks.length, "task")}`)));
}

/** @param {api.Task} task */
function taskName(task) {
  return task.rank === null ? task.pool : [`rank ${task.rank}`, task.pool !== task.role && h("span.quiet", {}, ` ${task.pool}`)];
}
