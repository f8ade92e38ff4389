// What jobs have achieved over the last 30 days.

import { get } from "./api.js";
import { daily } from "./charts.js";
import { h } from "./dom.js";
import { count, counted, size } from "./format.js";
import { card, empty, figures, heading } from "./parts.js";

const CHARTS = [
  ["Files removed", (day) => day.files_removed, count],
  ["Storage freed", (day) => day.bytes_freed, size],
  ["Data rewritten", (day) => day.bytes_rewritten, size],
  ["Jobs that did something", (day) => day.jobs, count],
];

export const savings = {
  title: () => "Savings",
  load: () => get("savings"),
  view: (page, { totals, days, scan_files, scan_files_without }) => [
    heading("The last 30 days"),
    figures(
      ["Files removed", count(totals.files_removed), `by ${counted(totals.jobs, "job")}`],
      [
        "Storage freed",
        size(totals.bytes_freed),
        totals.rows_dropped && `${counted(totals.rows_dropped, "row")} dropped`,
      ],
      ["Data rewritten", size(totals.bytes_rewritten)],
      scan_files
        ? ["A full scan opens", counted(scan_files, "file"), `${count(scan_files_without)} without these jobs`]
        : ["A full scan opens", "Unknown", "No watched table has been read"],
    ),
    totals.jobs
      ? h("div", { class: "pair" }, CHARTS.map(([title, value, show]) => card(title, daily(days, value, show))))
      : card(null, empty("No job has changed a table yet", h("p", {}, "Policies do so once their mode is on."))),
  ],
};
