// Talking to the daemon. The token stays in this origin's storage, which other ports cannot read.

const KEY = "lakehouse-token";

export const isSignedIn = () => localStorage.getItem(KEY) !== null;
export const signIn = (token) => localStorage.setItem(KEY, token.trim().replace(/[^!-~]/g, ""));

/** Take the token out of the daemon's link, so that it stays out of the address bar and bookmarks. */
export function signInFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  signIn(token);
  history.replaceState(null, "", "#/");
}

export const get = (path) => request(path, {});
export const post = (path, body) => request(path, { method: "POST", body: JSON.stringify(body ?? {}) });

/** Fails with `{cause, remedy, status}`. */
async function request(path, options) {
  const headers = { "Content-Type": "application/json" };
  if (isSignedIn()) headers.Authorization = `Bearer ${localStorage.getItem(KEY)}`;
  const signal = options.method ? null : AbortSignal.timeout(/\/(history|preview)/.test(path) ? 120_000 : 15_000);
  let response, body;
  try {
    response = await fetch(`api/v1/${path}`, { ...options, headers, signal });
    body = await response.json();
  } catch {
    throw { cause: "The daemon is not answering.", remedy: "Check that lakehouse run is still running.", status: 0 };
  }
  if (response.status === 401) localStorage.removeItem(KEY);
  if (!response.ok) throw { ...body, status: response.status };
  return body;
}
