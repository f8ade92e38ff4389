// What the pages are made of.

import { h } from "./dom.js";

const TONES = {
  bad: [
    ...["broken", "damaged", "at-risk", "stopped", "failing", "failed", "in-doubt", "dropped"],
    ...["missing", "wrong-size", "listed-twice", "unreadable", "wrong-metrics", "replaced"],
  ],
  warn: ["waiting", "paused", "observed", "draining", "hot"],
  good: ["healthy", "committed", "done", "active", "proved"],
  plain: ["off", "new", "queued", "cancelled", "nothing-to-do", "cold"],
};

export const tone = (state) => Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "busy";

export const badge = (state) => h("span", { class: `badge ${tone(state)}` }, state.replaceAll("-", " "));

export const link = (page, name, text) => h("a", { href: `#/${page}/${encodeURIComponent(name)}` }, text);

export const notice = (kind, ...text) => h("p", { class: `notice ${kind}`, role: "status" }, text);

export const quiet = (text) => h("span", { class: "quiet" }, text);

export const empty = (title, ...advice) => h("div", { class: "empty" }, h("strong", {}, title), advice);

export const card = (title, ...content) =>
  h("section", { class: "card" }, title && h("h2", {}, title), content);

export const heading = (title, state, ...actions) =>
  h(
    "div",
    { class: "heading" },
    h("h1", {}, title),
    state && badge(state),
    h("div", { class: "actions" }, actions),
  );

/** Each is a name, a value and, if wanted, a note. */
export function figures(...all) {
  const figure = ([name, value, note]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, value, note ? h("small", {}, note) : null));
  return h("dl", { class: "figures" }, all.map(figure));
}

/** Each column is a title, a function that gives a row's cell and, if wanted, a class. */
export function grid(columns, rows) {
  const cell = (row, [title, content, kind]) => h("td", { class: kind, "data-title": title }, content(row));
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, columns.map(([title, , kind]) => h("th", { class: kind }, title)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, columns.map((column) => cell(row, column))))),
  );
}

/** A button that changes something. With `ask`, it does so only after a yes. */
export function action(page, label, run, { ask, kind, obstacle } = {}) {
  const why = page.caller.is_operator ? obstacle : "This needs an operator's token";
  const onclick = () => (!ask || confirm(ask)) && page.act(run);
  return h("button", { class: kind, disabled: Boolean(why) || page.isActing, title: why, onclick }, label);
}

export const field = (label, control) => h("label", {}, label, control);

/** Each option is a value and its text. */
export function select(name, options, value, oninput) {
  const option = ([own, text]) => h("option", { value: own, selected: own === value }, text);
  return h("select", { name, oninput: (event) => oninput(event.target.value) }, options.map(option));
}

export const more = (page, shown, all) =>
  shown < all &&
  h(
    "div",
    { class: "more" },
    h("button", { onclick: () => page.change({ limit: 2 * page.limit }) }, "Show more"),
  );
