// What a job has done, or what a dry run would do, in words.

import { h } from "./dom.js";
import { amount, change, count, counted, sentence, size } from "./format.js";
import { badge, grid, notice } from "./parts.js";

const ROWS_SHOWN = 20;
const sum = (all, key) => all.reduce((total, own) => total + own[key], 0);

function rewrite(plan) {
  const files = `${counted(sum(plan, "data_files"), "file")} (${size(sum(plan, "data_bytes"))})`;
  return plan.length > 0 && `Would rewrite ${files} in ${counted(plan.length, "group")}`;
}

function rewriteOfDeletes(plan) {
  const files = counted(sum(plan, "delete_files"), "delete file");
  return plan.length > 0 && `Would compact ${files} in ${counted(plan.length, "group")}`;
}

function damage({ findings, mended_files, rows_lost, damaged_files, checked }, isDryRun) {
  if (mended_files && !isDryRun) {
    return `Mended ${counted(mended_files, "file")}, and lost ${counted(rows_lost, "row")}`;
  }
  if (!damaged_files) return `Found no damage in ${counted(checked.files, "file")}`;
  const found = `Found ${counted(damaged_files, "damaged file")}`;
  const mendable = findings.filter((own) => ["restore", "correct", "deduplicate"].includes(own.mend)).length;
  return isDryRun ? `${found}, of which a repair can mend ${count(mendable)} without losing a row` : found;
}

function deletion({ deleted, expired_snapshots, removed_refs }, verb) {
  const parts = [
    removed_refs.length > 0 && `${verb("removed", "would remove")} ${removed_refs.join(", ")}`,
    expired_snapshots > 0 && `${verb("expired", "would expire")} ${counted(expired_snapshots, "snapshot")}`,
    deleted.files > 0 && `${verb("deleted", "would delete")} ${amount(deleted)}`,
  ];
  return sentence(parts.filter(Boolean).join(" and "));
}

function oldRows({ expired, undecided }) {
  const parts = [
    expired.rows > 0 && counted(expired.rows, "row"),
    undecided.rows > 0 && `the old ones among ${counted(undecided.rows, expired.rows > 0 ? "other row" : "row")}`,
  ].filter(Boolean);
  return parts.length > 0 && `Would drop ${parts.join(", and ")}`;
}

/**
 * One sentence without its full stop, or a false value if there is nothing to do.
 * The plan of a compaction does not name its stage, so `plannedStage` does.
 */
export function summary(result, plannedStage) {
  const isDryRun = result.outcome === "dry-run";
  const verb = (done, planned) => (isDryRun ? planned : done);
  const wrote = (what) => `${verb("Wrote", "Would write")} ${what}`;
  const files = (totals) => totals.data_files + totals.delete_files;
  if (result.verdict) return damage(result, isDryRun);
  if (["nothing-to-do", "off"].includes(result.outcome) && !result.receipt) return null;
  switch (result.stage) {
    case undefined: {
      if (!isDryRun) return `${change(files(result.before), files(result.after))} files`;
      if (plannedStage === "compact-deletes") return rewriteOfDeletes(result.plan);
      const publication = result.new_files > 0 && `Would publish ${counted(result.new_files, "new file")}`;
      return rewrite(result.plan) || publication;
    }
    case "expire-data":
      return isDryRun ? oldRows(result) : `Dropped ${counted(result.dropped.rows, "row")}`;
    case "rollback": {
      if (isDryRun && result.files_restored + result.files_removed === 0) return null;
      const job = result.rolled_back.slice(0, 8);
      return `${verb("Undid", "Would undo")} job ${job}, restoring ${counted(result.files_restored, "file")}`;
    }
    case "rewrite-manifests": {
      const { before, after } = result.manifests;
      return result.checkpoint ? wrote("a checkpoint") : after < before && `${change(before, after)} manifests`;
    }
    case "analyze":
      return result.analysis && wrote("statistics");
    case "purge":
      return [rewrite(result.plan ?? []), deletion(result, verb), wrote("a receipt")].filter(Boolean).join(". ");
    default:
      return deletion(result, verb);
  }
}

const FINDING_COLUMNS = [
  ["File", (own) => h("span", { title: own.path }, own.path.split("/").at(-1)), "name"],
  ["Damage", (own) => badge(own.damage)],
  ["Rows", (own) => own.rows != null && count(own.rows), "number"],
  ["Remedy", (own) => (own.mended ? "Mended" : sentence(own.remedy)), "prose"],
];

const PLAN_COLUMNS = [
  ["Partition", (own) => own.partition, "name"],
  ["Files", (own) => count(own.data_files), "number"],
  ["Deletes", (own) => count(own.delete_files), "number"],
  ["Size", (own) => size(own.data_bytes), "number"],
];

function receipt({ erased_before, held_by }, isDryRun) {
  const time = (text) => new Date(text).toLocaleString();
  const [have, are] = isDryRun ? ["would have", "would still be"] : ["has", "are still"];
  const holder = ({ reason, until }) =>
    notice("warn", `Deleted rows ${are} held by ${reason}${until ? `, until ${time(until)}` : ""}.`);
  const erased = erased_before && `Every row deleted before ${time(erased_before)} ${have} left storage.`;
  return [erased && notice("good", erased), held_by.map(holder)];
}

function rows(columns, all = []) {
  const rest = all.length > ROWS_SHOWN && h("p", { class: "quiet" }, `And ${count(all.length - ROWS_SHOWN)} more.`);
  return all.length > 0 && [grid(columns, all.slice(0, ROWS_SHOWN)), rest];
}

/** All that the summary leaves out. */
export const details = (result) => [
  result.refusal && notice("bad", `A real run would refuse: ${result.refusal}`),
  result.matches_nothing && notice("warn", "The filter matches no file."),
  result.unfinished && notice("warn", sentence(result.unfinished)),
  (result.warnings ?? []).map((warning) => notice("warn", sentence(warning))),
  (result.holds ?? [])
    .filter((hold) => hold.snapshots > 0)
    .map((hold) => notice("plain", `${sentence(hold.reason)} keeps ${counted(hold.snapshots, "snapshot")}.`)),
  result.receipt && receipt(result.receipt, result.outcome === "dry-run"),
  rows(FINDING_COLUMNS, result.findings),
  rows(PLAN_COLUMNS, result.plan),
];
