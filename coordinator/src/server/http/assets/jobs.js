// The jobs, and one of them.

import { get, post } from "./api.js";
import { progress } from "./charts.js";
import { h } from "./dom.js";
import { ago, amount, change, count, counted, sentence, size, span } from "./format.js";
import { action, badge, card, empty, field, figures, grid, heading, link, more, notice, select } from "./parts.js";
import { details, summary } from "./results.js";
import { STAGE_NAMES, confirmation, dryRun } from "./stages.js";

const took = (job) => span((new Date(job.ended_at ?? Date.now()) - new Date(job.submitted_at)) / 1000);

const STATES = ["open", "committed", "done", "failed", "cancelled", "in-doubt"];

function outcome({ ended_at, error, progress: work, result }) {
  if (error) return sentence(error);
  if (!ended_at) return work.bytes_total ? progress(work.bytes_done, work.bytes_total) : null;
  return result && summary(result);
}

export function jobGrid(jobs, hasTables) {
  const columns = [
    ["Job", (job) => link("job", job.job, h("code", {}, job.job.slice(0, 8))), "id"],
    hasTables && ["Table", (job) => job.table, "name"],
    ["Stage", (job) => job.stage, "word"],
    ["State", (job) => badge(job.state)],
    ["Started", (job) => h("time", { title: job.submitted_at }, ago(job.submitted_at)), "word"],
    ["By", (job) => job.requested_by, "word"],
    ["Time", took, "number"],
    ["Outcome", outcome, "prose"],
  ];
  return grid(columns.filter(Boolean), jobs);
}

function filters(page) {
  const filter = page.filter ?? {};
  const set = (key) => (value) => page.change({ filter: { ...filter, [key]: value } });
  const choices = (key, all, names) =>
    field(sentence(key), select(key, [["", all], ...names.map((name) => [name, name])], filter[key] ?? "", set(key)));
  const search = { type: "search", name: "search", oninput: (event) => set("search")(event.target.value.trim()) };
  const idle = { type: "checkbox", name: "idle", oninput: (event) => set("hide-idle")(String(!event.target.checked)) };
  return h(
    "div",
    { class: "controls ruled" },
    field("Table", h("input", search)),
    choices("stage", "all", STAGE_NAMES),
    choices("state", "all", STATES),
    h("label", { class: "switch" }, h("input", idle), "Show jobs that did nothing"),
  );
}

const given = (filter = {}) => Object.fromEntries(Object.entries(filter).filter(([, value]) => value));

export const jobs = {
  title: () => "Jobs",
  load: ({ limit, filter }) => get("jobs", { limit: limit + 1, "hide-idle": true, ...given(filter) }),
  view(page, { jobs }) {
    const sorted = jobs.toSorted((a, b) => Boolean(a.ended_at) - Boolean(b.ended_at));
    const advice = h("p", {}, "Policies start them, and so can you on a table's page.");
    const none = page.filter ? empty("No job matches") : empty("No job has done anything yet", advice);
    return [
      heading("Jobs"),
      card(
        null,
        filters(page),
        jobs.length ? jobGrid(sorted.slice(0, page.limit), true) : none,
        more(page, page.limit, jobs.length),
      ),
    ];
  },
};

const ATTEMPT_COLUMNS = [
  ["Partition", (own) => own.partition, "name"],
  ["Group", (own) => count(own.group), "number"],
  ["Worker", (own) => own.worker],
  ["Time", (own) => span(own.seconds), "number"],
  ["Progress", (own) => progress(own.bytes_done, own.bytes_total), "prose"],
];

function attempts({ worker, failed_on, failure }) {
  const failures = `${counted(failed_on.length, "failure")}, the last on ${failed_on.at(-1)}: ${failure}`;
  return [worker, failure && h("div", { class: "failure" }, failures)];
}

const GROUP_COLUMNS = [
  ["Partition", (own) => own.partition, "name"],
  ["Group", (own) => count(own.group), "number"],
  ["State", (own) => badge(own.state)],
  ["Input", (own) => amount(own.input), "word"],
  ["Output", (own) => amount(own.output), "word"],
  ["Rows proved", (own) => own.rows && count(own.rows.written), "number"],
  ["Attempts", attempts, "prose"],
];

function notices(job) {
  const isStopping = job.cancelled_by && !job.ended_at;
  const isUnstaffed = job.state === "rewriting" && job.progress.groups_waiting > 0 && !job.running.length;
  return [
    job.error && notice("bad", sentence(job.error)),
    job.proof.failure && notice("bad", `A proof failed: ${job.proof.failure}`),
    job.given_up.slice(0, 20).map((own) => notice("bad", `Gave up on a group in ${own.partition}: ${own.reason}`)),
    job.paused_by && notice("warn", `Its commits are paused by ${job.paused_by}.`),
    job.cancelled_by && notice("plain", `${isStopping ? "Being cancelled" : "Cancelled"} by ${job.cancelled_by}.`),
    isUnstaffed && !isStopping && notice("warn", "No worker has one of its tasks just now."),
    job.state === "nothing-to-do" && notice("plain", "The table had nothing to gain, and is unchanged."),
    job.result?.stage && outcome(job) && notice(job.exit_code ? "warn" : "good", `${outcome(job)}.`),
  ];
}

function work({ attempts, commits, ended_at, progress: own, result }) {
  const groups = own.groups_done + own.groups_running + own.groups_waiting;
  const { before, after } = result ?? {};
  const rewritten = ended_at ? size(own.bytes_done) : progress(own.bytes_done, own.bytes_total);
  const done = groups ? `${count(own.groups_done)} of ${count(groups)}` : "0";
  return figures(
    before
      ? ["Data files", change(before.data_files, after.data_files), change(before.data_bytes, after.data_bytes, size)]
      : ["Rewritten", rewritten, `of ${size(own.bytes_total)}`],
    ["Groups done", done, !ended_at && `${count(own.groups_waiting)} waiting`],
    ["Attempts", count(attempts), !ended_at && `${count(own.groups_running)} running`],
    ["Commits", count(commits.length)],
  );
}

function proof({ proof: { rows }, stage }) {
  const dropped = rows.deleted ? `, left out ${count(rows.deleted)} that were deleted,` : "";
  const text =
    stage === "compact-deletes"
      ? `Read back ${counted(rows.written, "deleted position")} from the new files.`
      : `Read ${counted(rows.read, "row")}${dropped} and read back ${count(rows.written)} with the same fingerprints.`;
  return card("Proof", h("p", {}, text));
}

function undo(page, { job, argument, result: { rollback } }) {
  const plan = () => dryRun(page, argument, { stage: "rollback", values: { job } });
  const until = new Date(rollback.until).toLocaleString();
  return card(
    "Undo",
    h("p", {}, `The job can be undone until ${until}. That also pauses the table's policy.`),
    h("pre", {}, rollback.command),
    h("div", { class: "controls" }, action(page, "Roll back", plan)),
    h("div", { class: "preview" }, confirmation(page, argument)),
  );
}

function findings({ result }) {
  const all = details(result).flat(Infinity).filter(Boolean);
  return all.length > 0 && card("Details", h("div", { class: "preview" }, all));
}

export const job = {
  title: (page) => `Job ${page.name.slice(0, 8)}`,
  load: ({ name }) => get(`jobs/${encodeURIComponent(name)}`),
  view: (page, job) => [
    heading(
      `Job ${job.job.slice(0, 8)}`,
      job.state,
      !job.ended_at &&
        action(page, "Cancel job", () => post(`jobs/${job.job}/cancel`), {
          ask: "Cancel this job? What it has committed stays, and the rest of its work is removed.",
          kind: "danger",
          obstacle: job.cancelled_by && "It is being cancelled",
        }),
    ),
    h(
      "p",
      { class: "lead" },
      `${sentence(job.stage)} `,
      link("table", job.argument, job.table),
      ` · started by ${job.requested_by} ${ago(job.submitted_at)}`,
      job.ended_at && ` · took\u00a0${took(job)}`,
    ),
    h("div", {}, notices(job)),
    job.groups.length > 0 && work(job),
    job.running.length > 0 && card("Running attempts", grid(ATTEMPT_COLUMNS, job.running.slice(0, 100))),
    job.result && findings(job),
    job.proof.rows.written > 0 && proof(job),
    job.result?.rollback && undo(page, job),
    job.groups.length > 0 && card("Groups", grid(GROUP_COLUMNS, job.groups)),
  ],
};
