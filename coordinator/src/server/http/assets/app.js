// Chooses the page, keeps its data fresh, and asks for a token where one is needed.

import { get, hasToken, setToken } from "./api.js";
import { h, patch } from "./dom.js";
import { sentence } from "./format.js";
import { job, jobs } from "./jobs.js";
import { card, empty, notice } from "./parts.js";
import { savings } from "./savings.js";
import { table, tables } from "./tables.js";
import { workers } from "./workers.js";

const PAGES = new Map(Object.entries({ tables, table, jobs, job, savings, workers }));
const REFRESH_MS = 2000;
const root = document.getElementById("app");
let page;

/** One visit to a page. An answer for an earlier visit is dropped. */
class Page {
  constructor(hash) {
    const [, kind, name = ""] = hash.split("/");
    this.kind = PAGES.has(kind) ? kind : "tables";
    this.parts = PAGES.get(this.kind);
    this.limit = this.parts.limit ?? 50;
    try {
      this.name = decodeURIComponent(name);
    } catch {
      this.name = name;
    }
  }

  async refresh() {
    clearTimeout(this.timer);
    const turn = (this.turn = Symbol());
    const news = await Promise.all([get("caller"), this.parts.load(this)]).then(
      ([caller, data]) => ({ caller, data, error: null }),
      (error) => ({ error }),
    );
    if (page !== this || turn !== this.turn) return;
    Object.assign(this, news).draw();
    if (!this.error && !this.hasOpened) {
      this.hasOpened = true;
      this.parts.opened?.(this);
    }
    if (this.error?.status !== 401) this.timer = setTimeout(() => document.hidden || this.refresh(), REFRESH_MS);
  }

  change(settings) {
    Object.assign(this, settings).draw();
    if (settings.limit || settings.filter) this.refresh();
  }

  async act(run) {
    this.change({ isActing: true, refusal: null });
    this.refusal = await run().then(() => null, (error) => error.message);
    this.isActing = false;
    if (page === this) await this.refresh();
  }

  draw() {
    if (page !== this) return;
    document.title = `${this.parts.title(this)} · Sinter`;
    patch(root, h("div", { id: "app" }, this.header(), h("main", {}, this.content())));
  }

  header() {
    const tab = (kind) =>
      h("a", { href: `#/${kind}`, "aria-current": kind.startsWith(this.kind) && "page" }, sentence(kind));
    const brand = [h("img", { src: "assets/icon.svg", alt: "" }), h("span", {}, "Sinter")];
    const signOut = h("button", { onclick: () => signIn(null) }, "Sign out");
    const isSignedIn = hasToken() && this.error?.status !== 401;
    return h(
      "header",
      {},
      h("a", { class: "brand", href: "#/tables", "aria-label": "Sinter" }, brand),
      h("nav", {}, ["tables", "jobs", "savings", "workers"].map(tab)),
      isSignedIn && h("div", { class: "caller" }, h("span", {}, this.caller?.name), signOut),
    );
  }

  content() {
    const { error, data } = this;
    if (error?.status === 401) return signInForm();
    if (error?.status < 500) {
      const title = error.status === 404 ? "Not found" : "Not available";
      return card(null, empty(title, h("p", {}, sentence(error.message))));
    }
    const trouble = error && [
      `No leader answers. ${data ? "These are the last figures." : ""}`,
      h("small", {}, sentence(error.message)),
    ];
    return [
      h("div", {}, trouble && notice("bad", trouble), this.refusal && notice("bad", sentence(this.refusal))),
      data && h("div", { class: error && "stale" }, this.parts.view(this, data)),
    ];
  }
}

function signIn(token) {
  setToken(token);
  visit();
}

function signInForm() {
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(event.target.elements.token.value.trim());
  };
  return h(
    "form",
    { class: "card sign-in", onsubmit },
    h("h1", {}, "Sign in"),
    h("p", {}, "A viewer's token lets you look. An operator's also lets you act."),
    hasToken() && notice("bad", "The coordinator does not know that token."),
    h("label", {}, "Token", h("input", { name: "token", type: "password", required: true, autofocus: true })),
    h("button", { class: "primary" }, "Sign in"),
  );
}

function visit() {
  clearTimeout(page?.timer);
  page = Object.assign(new Page(location.hash), { caller: page?.caller });
  root.replaceChildren();
  page.draw();
  page.refresh();
}

addEventListener("hashchange", visit);
document.addEventListener("visibilitychange", () => document.hidden || page.refresh());
visit();
