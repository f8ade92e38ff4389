// Small charts, drawn from the data at hand.

import { h } from "./dom.js";
import { ago, count, counted, size } from "./format.js";

/** A drawing that is stretched to fill its box. */
const chart = (kind, viewBox, ...content) =>
  h("svg", { class: kind, viewBox, preserveAspectRatio: "none", role: "img" }, content);

/** The number of files over time, in steps from zero. */
export function trend(points) {
  if (points.length === 0) return null;
  const [start, most] = [points[0].at_ms, Math.max(1, ...points.map((point) => point.files))];
  const length = Math.max(Date.now(), points.at(-1).at_ms + 1) - start;
  const y = (point) => (29 - (27 * point.files) / most).toFixed(1);
  const x = (point) => ((97 * (point.at_ms - start)) / length).toFixed(1);
  const line = `M0 ${y(points[0])}${points.map((point) => `H${x(point)}V${y(point)}`).join("")}H100`;
  const words = `From ${counted(points[0].files, "file")} ${ago(start)} to ${count(points.at(-1).files)} now`;
  return chart(
    "trend",
    "0 0 100 30",
    h("title", {}, words),
    h("path", { class: "area", d: `${line}V30H0Z` }),
    h("path", { class: "line", d: line }),
  );
}

/** That chart with its axes. */
export function largeTrend(points) {
  const most = Math.max(...points.map((point) => point.files));
  return h(
    "figure",
    {},
    h("div", { class: "axis" }, `Peak: ${counted(most, "file")}`),
    trend(points),
    h("div", { class: "axis" }, h("span", {}, ago(points[0].at_ms)), h("span", {}, "now")),
  );
}

export const bar = (share, tone = "") =>
  h(
    "svg",
    { class: `bar ${tone}`, "aria-hidden": "true" },
    h("rect", { class: "track", width: "100%", height: "100%" }),
    h("rect", { class: "fill", width: `${(100 * share).toFixed(1)}%`, height: "100%" }),
  );

export function progress(done, total) {
  const share = total > 0 ? done / total : 0;
  return h("span", { class: "progress" }, bar(share, "busy"), `${Math.floor(100 * share)}%`);
}

function range(start, end) {
  if (!end) return `${size(start)} or more`;
  if (!start) return `under ${size(end)}`;
  const [[number, unit], last] = [size(start).split(/\s/), size(end)];
  return last.endsWith(unit) ? `${number}–${last}` : `${size(start)}–${last}`;
}

/** Shows the bands up to the target's. Those far below it are marked. */
export function histogram(bands, target) {
  const most = Math.max(1, ...bands.map((band) => band.files));
  const last = bands.findLastIndex((band) => band.files > 0 || band.from_bytes <= target);
  const row = (band, place) => {
    const end = bands[place + 1]?.from_bytes;
    const isSmall = end <= 0.75 * target;
    return h(
      "div",
      { class: band.files ? "band" : "band quiet" },
      h("span", {}, range(band.from_bytes, end)),
      bar(band.files && Math.max(band.files / most, 0.01), isSmall ? "small" : "large"),
      h("span", { title: size(band.bytes) }, count(band.files)),
    );
  };
  return h("div", { class: "histogram" }, bands.slice(0, last + 1).map(row));
}

/** One line for each file, from its least key to its greatest. A vertical cut through the lines is a lookup. */
export function overlap({ ranges, files, key, partition }) {
  const line = ({ start, end }, place) =>
    h("rect", { x: Math.min(start, 0.996), y: place + 0.15, width: Math.max(end - start, 0.004), height: 0.7 });
  const shown = `${ranges.length < files ? `${count(ranges.length)} of the ` : ""}${counted(files, "file")}`;
  const words = `${shown} of ${partition}, along ${key}`;
  const hint = "A lookup of one value opens every file above that point, so a thin staircase is best.";
  return h(
    "figure",
    {},
    chart("overlap", `0 0 1 ${Math.max(ranges.length, 8)}`, h("title", {}, words), ranges.map(line)),
    h("div", { class: "axis" }, h("span", {}, `least ${key}`), h("span", {}, `greatest ${key}`)),
    h("small", {}, `Each line is one of ${shown} in ${partition}. ${hint}`),
  );
}

/** One column for each day. */
export function daily(days, value, show) {
  const most = Math.max(0, ...days.map(value));
  const date = (own) => own.day.slice(0, 10);
  const column = (own, place) => {
    const height = Math.max(value(own) / (most || 1), 0.008);
    const title = h("title", {}, `${date(own)}: ${show(value(own))}`);
    const kind = value(own) > 0 ? "fill" : "track";
    return h("rect", { class: kind, x: place + 0.1, y: 1 - height, width: 0.8, height }, title);
  };
  return h(
    "figure",
    { class: "busy" },
    h("div", { class: "axis" }, `Most in a day: ${show(most)}`),
    chart("daily", `0 0 ${days.length} 1`, days.map(column)),
    h("div", { class: "axis" }, h("span", {}, date(days[0])), h("span", {}, "today")),
  );
}
