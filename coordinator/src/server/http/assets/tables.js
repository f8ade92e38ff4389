// The tables that policies watch, and one of them.

import { get, post } from "./api.js";
import { histogram, largeTrend, trend } from "./charts.js";
import { diagnose, diagnosisCards } from "./diagnosis.js";
import { h } from "./dom.js";
import { ago, count, counted, sentence, size, span } from "./format.js";
import { jobGrid } from "./jobs.js";
import { action, badge, card, empty, figures, grid, heading, link, more, notice, quiet, tone } from "./parts.js";
import { dryRun, stageCard } from "./stages.js";

/** The worst first. */
const STATES = [
  ...["broken", "damaged", "at-risk", "stopped", "failing"],
  ...["paused", "waiting", "observed", "working", "new", "healthy", "off"],
];

const files = (table) => (table.totals ? table.totals.data_files + table.totals.delete_files : 0);
const sum = (tables, amount) => tables.reduce((total, table) => total + amount(table), 0);
const byHealth = (a, b) =>
  STATES.indexOf(a.state) - STATES.indexOf(b.state) || b.backlog_files - a.backlog_files;

function why(table) {
  const rival = table.other_compactor && `; ${table.other_compactor} compacts it too`;
  return table.state === "working"
    ? ["Job ", link("job", table.job, table.job.slice(0, 8)), " is running", rival]
    : [sentence(table.reason), rival];
}

const COLUMNS = [
  ["Table", (table) => (table.argument ? link("table", table.argument, table.table) : table.table), "name"],
  ["State", (table) => badge(table.state)],
  ["Files", (table) => table.totals && count(files(table)), "number"],
  ["Trend", (table) => trend(table.trend), "chart"],
  ["Size", (table) => table.totals && size(table.totals.data_bytes), "number"],
  ["Files due", (table) => (table.backlog_files ? count(table.backlog_files) : null), "number"],
  ["Why", why, "prose"],
];

function filters(page, tables) {
  const chip = (state) => {
    const number = tables.filter((table) => table.state === state).length;
    const isOn = page.state === state;
    const onclick = () => page.change({ state: isOn ? null : state });
    const attributes = { class: `chip ${tone(state)}`, "aria-pressed": String(isOn), onclick };
    return (number > 0 || isOn) && h("button", attributes, h("b", {}, count(number)), ` ${state}`);
  };
  const oninput = (event) => page.change({ search: event.target.value.trim().toLowerCase() });
  return h(
    "div",
    { class: "filters" },
    h("input", { type: "search", placeholder: "Find a table", "aria-label": "Find a table", oninput }),
    h("div", { class: "chips" }, STATES.map(chip)),
  );
}

function list(page, tables) {
  const isWanted = (table) =>
    (!page.state || table.state === page.state) && table.table.toLowerCase().includes(page.search ?? "");
  const found = tables.filter(isWanted).sort(byHealth);
  const oldest = Math.max(...tables.map((table) => table.backlog_ms));
  const due = sum(tables, (table) => table.backlog_files);
  return [
    figures(
      ["Tables", count(tables.length)],
      ["Files", count(sum(tables, files)), size(sum(tables, (table) => table.totals?.data_bytes ?? 0))],
      ["Files due", count(due), due && `for up to ${span(oldest / 1000)}`],
      ["Need a look", count(tables.filter((table) => tone(table.state) === "bad").length)],
    ),
    card(
      null,
      filters(page, tables),
      found.length ? grid(COLUMNS, found.slice(0, page.limit)) : empty("No table matches"),
      more(page, page.limit, found.length),
    ),
  ];
}

export const tables = {
  title: () => "Tables",
  load: () => get("tables"),
  view: (page, { tables, paused_by, config_error, unmatched_patterns = [] }) => [
    heading(
      "Tables",
      null,
      paused_by
        ? action(page, "Resume all", () => post("resume"), { kind: "primary" })
        : action(page, "Pause all", () => post("pause"), { ask: "Stop all commits until you resume?" }),
    ),
    h(
      "div",
      {},
      paused_by && notice("warn", `All tables are paused by ${paused_by}.`),
      config_error && notice("bad", `The config file was refused, and the old one stays: ${config_error}`),
      unmatched_patterns.map((pattern) =>
        notice("warn", `The pattern ${pattern} matches no table. Check its spelling in the coordinator's sinter.toml.`),
      ),
    ),
    tables.length
      ? list(page, tables)
      : card(
          null,
          empty(
            "No table is watched yet",
            h("p", {}, "Name some in the coordinator's sinter.toml. It needs no restart."),
            h("pre", {}, '[tables."CATALOG.NAMESPACE.*"]'),
          ),
        ),
  ],
};

const PARTITION_COLUMNS = [
  ["Partition", (own) => own.partition, "name"],
  ["Heat", (own) => badge(own.is_hot ? "hot" : "cold")],
  ["Files", (own) => count(own.data_files), "number"],
  ["Deletes", (own) => count(own.delete_files), "number"],
  ["Size", (own) => size(own.data_bytes), "number"],
  ["Due", (own) => own.due, "word"],
  ["Why", (own) => sentence(own.reason), "prose"],
];

const KEY_COLUMNS = [
  ["Key", (own) => own.key, "name"],
  ["Overlap", (own) => `${Math.round(100 * own.overlap)}%`, "number"],
  ["Files for a lookup", (own) => own.files_per_lookup.toFixed(1), "number"],
  ["Once cold", (own) => `about ${own.files_per_lookup_after.toFixed(1)}`, "number"],
];

const STAGE_COLUMNS = [
  ["Stage", (own) => own.stage, "name"],
  ["State", (own) => (own.is_on ? (own.is_due ? "due" : "on") : quiet("off"))],
  ["Last job", (own) => own.last_ms && ago(own.last_ms), "word"],
  ["Error", (own) => own.error, "prose"],
];

const SETTING_COLUMNS = [
  ["Setting", (own) => own.name, "name"],
  ["Value", (own) => own.value],
  ["From", (own) => own.source, "prose"],
];

function actions(page, table) {
  const name = { table: table.argument };
  // The coordinator takes the target size and the order from the table's policy.
  const isSorted = table.stages.some((own) => own.stage === "sort" && own.is_on);
  const stage = isSorted ? "sort" : "compact";
  // A policy can start on fewer small files than the command does, and the advice says how many.
  const values = { "min-input-files": page.diagnosis?.advice?.min_input_files?.toString() };
  const compact = () => dryRun(page, table.argument, { stage, values, form: Date.now() });
  const obstacle = table.paused_by ? "Resume it first" : table.job && "It has a job already";
  return [
    table.paused_by || table.breaker
      ? action(page, "Resume", () => post("resume", name))
      : action(page, "Pause", () => post("pause", name)),
    action(page, "Compact now", compact, { kind: "primary", obstacle }),
  ];
}

const charts = (table) => [
  card(["File sizes ", quiet(`target ${size(table.target_size)}`)], histogram(table.sizes, table.target_size)),
  card("Files over time", largeTrend(table.trend)),
];

const skipped = (own) => notice("warn", `${counted(own.files, "file")} cannot be rewritten: ${own.reason}`);

function totals(table) {
  const { data_files, data_bytes, delete_files } = table.totals;
  return figures(
    ["Data files", count(data_files), counted(delete_files, "delete file")],
    ["Size", size(data_bytes), data_files && `${size(Math.round(data_bytes / data_files))} a file`],
    ["Files due", count(table.backlog_files), table.backlog_files && `for ${span(table.backlog_ms / 1000)}`],
    ["Time to plan", `${count(table.plan_ms)} ms`],
  );
}

function content(page, table) {
  return [
    h("div", { class: "pair" }, table.totals.data_files > 0 && charts(table)),
    table.clustering.length > 0 && card("Clustering", grid(KEY_COLUMNS, table.clustering)),
    card(
      ["Partitions ", quiet(count(table.partition_count))],
      table.partitions.length ? grid(PARTITION_COLUMNS, table.partitions) : empty("It has no data files"),
      more(page, table.partitions.length, table.partition_count),
    ),
  ];
}

export const table = {
  title: (page) => page.name,
  limit: 10,
  load: ({ name, limit }) =>
    Promise.all([get("table", { table: name, limit }), get("jobs", { table: name, limit: 10, "hide-idle": true })]),
  opened: diagnose,
  view: (page, [table, { jobs }]) => [
    heading(table.table, table.state, actions(page, table)),
    notice(tone(table.state), why(table)),
    h("div", {}, table.skipped.map(skipped)),
    h("div", {}, table.sizes.length > 0 && totals(table)),
    // A table that its policy has not read, or cannot read, needs these too.
    stageCard(page, table.argument),
    diagnosisCards(page),
    h("div", {}, table.sizes.length > 0 && content(page, table)),
    card("History", jobs.length ? jobGrid(jobs, false) : empty("No job has changed it yet")),
    table.stages.length > 0 &&
      h(
        "details",
        { class: "card" },
        h("summary", {}, "Stages and settings"),
        grid(STAGE_COLUMNS, table.stages),
        grid(SETTING_COLUMNS, table.settings),
      ),
  ],
};
