// Requests to the api service. Addresses are relative, so a proxy may serve it under any path.

const SESSION = `moorage.session ${location.pathname}`;
export const WANTED_VIEW = `moorage.view ${location.pathname}`;
const VIEW_KEPT_MS = 3600_000;
const TIMEOUT_MS = 8000;

export class RequestError extends Error {
  /** A `status` of 0 means that the api service did not answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

let clockOffset = 0;

/** The ledger's time, so that a countdown is right on a machine whose clock is not. */
export const now = () => Date.now() + clockOffset;

export async function request(path, { method = "GET", body, timeoutMs = TIMEOUT_MS } = {}) {
  let reply, answer;
  try {
    reply = await fetch(`v1/dashboard/${path}`, {
      method,
      body,
      headers: { Authorization: `Bearer ${localStorage.getItem(SESSION) ?? ""}` },
      signal: AbortSignal.timeout(timeoutMs),
    });
    answer = await reply.json();
  } catch {
    throw new RequestError(0, "The api service does not answer.");
  }
  if (!reply.ok) throw new RequestError(reply.status, answer.message);
  if (answer.now) clockOffset = answer.now - Date.now();
  return answer;
}

export async function logIn(ticket) {
  localStorage.setItem(SESSION, (await request("session", { method: "POST", body: ticket })).token);
}

/** It throws if the api service was not told, since the login then still works. */
export async function logOut() {
  try {
    await request("session", { method: "DELETE" });
  } catch (error) {
    if (error.status !== 401) throw error;
  }
  localStorage.removeItem(SESSION);
}

/** Keeps the view that was asked for while logged out. The link may be opened in another tab. */
export const rememberView = () =>
  localStorage.setItem(WANTED_VIEW, JSON.stringify({ hash: location.hash, at: Date.now() }));

export function takeRememberedView() {
  const { hash, at } = JSON.parse(localStorage.getItem(WANTED_VIEW)) ?? {};
  localStorage.removeItem(WANTED_VIEW);
  return Date.now() - at < VIEW_KEPT_MS && hash.startsWith("#/") ? hash : "#/";
}
