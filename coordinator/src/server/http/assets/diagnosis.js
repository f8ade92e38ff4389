// What `inspect` says of a table: the likely causes, the advice, and how its files overlap.

import { getSlowly } from "./api.js";
import { overlap } from "./charts.js";
import { h } from "./dom.js";
import { change, count, sentence, size } from "./format.js";
import { action, card, empty, field, figures, notice } from "./parts.js";

/** This reads all of the table's metadata, so it is not repeated with each refresh. */
export async function diagnose(page) {
  if (!page.caller.is_operator) return;
  const query = { table: page.name, ...(page.overlapKey && { "sort-by": page.overlapKey }) };
  const diagnosis = await getSlowly("inspection", query).catch((error) => ({ error: error.message }));
  page.change({ diagnosis });
}

function advice({ advice: own, totals, query_files, history }) {
  return [
    figures(
      ["Data files", change(totals.data_files, own.expected.files)],
      ["A query opens", change(Math.round(query_files), Math.round(own.query_files)), "files of one partition"],
      ["To rewrite", size(own.rewritten.bytes), `in ${count(own.rewritten.files)} files`],
      ["Held by old snapshots", size(history.retained?.bytes ?? 0)],
    ),
    own.commands.length > 0 && h("pre", {}, own.commands.join("\n")),
    h("ul", {}, own.risks.map((risk) => h("li", {}, `${risk}.`))),
  ];
}

const cause = ({ evidence, remedy }) => h("p", {}, h("strong", {}, `${sentence(evidence)}. `), `${sentence(remedy)}.`);

function findings(page) {
  const found = page.diagnosis;
  if (!page.caller.is_operator) return empty("This needs an operator's token");
  if (!found) return empty("Reading its metadata…");
  if (found.error) return notice("bad", sentence(found.error));
  return [
    found.causes.map(cause),
    found.warnings.map((warning) => notice("warn", sentence(warning))),
    found.advice ? advice(found) : h("p", {}, "Compaction would gain little or nothing."),
  ];
}

function picture(page) {
  const found = page.diagnosis?.overlap;
  const oninput = (event) => (page.overlapKey = event.target.value.trim());
  const hint = "The table has no order with bounds. Name a column to see how its files overlap in it.";
  return [
    h("div", {}, found ? overlap(found) : page.diagnosis?.totals && h("p", { class: "quiet" }, hint)),
    h(
      "div",
      { class: "controls" },
      field("Order to judge by", h("input", { name: "overlap-key", placeholder: "the table's", oninput })),
      action(page, "Diagnose again", () => diagnose(page)),
    ),
  ];
}

export const diagnosisCards = (page) => [
  card("Diagnosis", h("div", { class: "findings" }, findings(page))),
  page.caller.is_operator && card("Overlap of files", picture(page)),
];
