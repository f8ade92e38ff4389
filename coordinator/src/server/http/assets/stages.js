// Runs a stage on a table: first as a dry run, and for real only once that is confirmed.

import { getSlowly, post } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { action, card, field, notice, select } from "./parts.js";
import { details, summary } from "./results.js";

/** Each stage has a text, and fields. Each field is a flag, its label and an example. A switch has no example. */
const STAGES = {
  compact: ["Compact", [["where", "Only where", "ts < current_date"], ["target-size", "Target size", "256MB"]]],
  sort: ["Sort", [["sort-by", "By columns", "user_id, ts"]]],
  "compact-deletes": ["Compact deletes", []],
  "rewrite-manifests": ["Rewrite manifests", []],
  analyze: ["Analyze", []],
  expire: ["Expire snapshots", [["older-than", "Older than", "7d"]]],
  "remove-orphans": ["Remove orphans", [["older-than", "Older than", "3d"]]],
  verify: ["Verify", [["deep", "Decode every page"]]],
  repair: ["Repair", [["drop-missing", "Give up lost rows"]]],
  "expire-data": ["Drop old rows", [["column", "Column", "ts"], ["older-than", "Older than", "90d"]]],
  purge: ["Purge deleted rows", []],
  rollback: ["Roll back", [["job", "Job", "the last"]]],
};

export const STAGE_NAMES = Object.keys(STAGES);

function body(table, { stage, values }) {
  const given = Object.entries(values).filter(([, value]) => value);
  return { table, ...(stage === "sort" ? { strategy: "sort" } : { stage }), ...Object.fromEntries(given) };
}

async function start(request) {
  location.hash = `#/job/${(await post("jobs", request)).job}`;
}

/** The dry run of a repair is a job, so it is followed to its end. */
async function plan(request) {
  let answer = await post("jobs", { ...request, "dry-run": true });
  while (answer.state && !answer.ended_at) answer = await getSlowly(`jobs/${answer.job}`, { wait: "20s" });
  if (answer.state && !answer.result) throw new Error(answer.error ?? `the dry run was ${answer.state}`);
  return answer.result ?? answer;
}

/** Shows the answer only if the choice is still the same, so that "Confirm" sends the request that is shown. */
export async function dryRun(page, table, choice) {
  const run = { ...choice, isPlanning: true, preview: null, error: null };
  page.change({ run });
  const news = await plan(body(table, run)).then((preview) => ({ preview }), (error) => ({ error: error.message }));
  if (page.run === run) page.change({ run: { ...run, ...news, isPlanning: false } });
}

/** The result of the dry run, with the button that confirms it. */
export function confirmation(page, table) {
  const { preview, error, isPlanning, stage, values, form } = page.run ?? {};
  if (isPlanning) return notice("plain", "Running a dry run…");
  if (!preview) return error && notice("bad", sentence(error));
  const text = summary(preview, stage);
  const isIdle = !text || preview.verdict === "sound";
  const obstacle = preview.refusal ? "A real run would refuse" : isIdle && "The dry run found nothing to do";
  const cancel = () => page.change({ run: { stage, values, form } });
  return [
    notice("plain", h("strong", {}, `${text || "There is nothing to do"}.`), " Nothing has been changed yet."),
    details(preview),
    h(
      "div",
      { class: "controls" },
      action(page, "Confirm", () => start(body(table, page.run)), { kind: "primary", obstacle }),
      h("button", { onclick: cancel }, "Discard"),
    ),
  ];
}

export function stageCard(page, table) {
  // A new `form` empties the fields, and shows the stage that was chosen elsewhere.
  const { stage, values, form } = page.run ?? { stage: "compact", values: {} };
  const setValue = (flag, value) => page.change({ run: { stage, form, values: { ...values, [flag]: value } } });
  const setStage = (name) => page.change({ run: { stage: name, form, values: {} } });
  const input = ([flag, label, example]) => {
    const oninput = ({ target }) => setValue(flag, example ? target.value.trim() : target.checked);
    const attributes = { name: `${stage}-${flag}-${form}`, oninput };
    return example
      ? field(label, h("input", { ...attributes, placeholder: example }))
      : h("label", { class: "switch" }, h("input", { ...attributes, type: "checkbox" }), label);
  };
  const options = STAGE_NAMES.map((name) => [name, STAGES[name][0]]);
  return card(
    "Run a stage",
    h(
      "div",
      { class: "controls" },
      field("Stage", select(`stage-${form}`, options, stage, setStage)),
      h("div", { class: "fields" }, STAGES[stage][1].map(input)),
      // A check changes nothing, so it needs no dry run.
      stage === "verify"
        ? action(page, "Run", () => start(body(table, { stage, values })))
        : action(page, "Dry run", () => dryRun(page, table, { stage, values, form })),
    ),
    h("div", { class: "preview" }, confirmation(page, table)),
  );
}
