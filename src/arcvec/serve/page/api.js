// JSON requests to the server that serves this page.

import { getElement } from "./dom.js";

const UNAUTHORIZED = 401;

// Send the stored token, if any. On status 401, show the login form. Any failure throws an Error.
async function requestJson(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { ...options, headers });
  if (response.status === UNAUTHORIZED) {
    getElement("login").hidden = false;
    getElement("token").focus();
    throw new Error(token ? "That token is wrong." : "");
  }
  if (response.ok) return response.json();
  const error = await response.json().catch(() => ({ detail: response.statusText }));
  throw new Error(error.detail);
}

export function getJson(path, parameters = {}) {
  const specified = Object.entries(parameters).filter(([, value]) => value != null);
  return requestJson(`${path}?${new URLSearchParams(specified)}`);
}

export function postJson(path, body) {
  return requestJson(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
}

// Responses may arrive out of order. Each call of the returned function begins a request, and returns a predicate
// that is true until the next call.
export function createRequestSequencer() {
  let latestId = 0;
  return () => {
    const requestId = ++latestId;
    return () => requestId === latestId;
  };
}
