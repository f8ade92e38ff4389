// Calls the JSON API. The token is sent as a header and never as a cookie, so no other site can use it.

const TOKEN = "sinter-token";
const PATIENCE_MS = 30_000;

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export function setToken(token) {
  // A header cannot hold other characters, and no token has them.
  if (token) sessionStorage.setItem(TOKEN, token.replace(/[^!-~]/g, "?"));
  else sessionStorage.removeItem(TOKEN);
}

async function call(path, options) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  let response, document;
  try {
    response = await fetch(`api/v1/${path}`, { ...options, headers });
    document = await response.json();
  } catch {
    throw new Error("the coordinator does not answer");
  }
  if (!response.ok) throw Object.assign(new Error(document.error), { status: response.status });
  return document;
}

export const get = (path, query = {}) =>
  call(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(PATIENCE_MS) });

/** For a call that reads a whole table's metadata, which can take long. */
export const getSlowly = (path, query) => call(`${path}?${new URLSearchParams(query)}`, {});

export const post = (path, body = {}) => call(path, { method: "POST", body: JSON.stringify(body) });
