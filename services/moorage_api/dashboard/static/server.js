// Talking to the api service. Addresses are relative, so a proxy may serve it under any path.

const SESSION = `moorage.session ${location.pathname}`;
const PATIENCE = 8000;

export class Refusal extends Error {
  /** A `status` of 0 means that the api service did not answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

let offset = 0;

/** The ledger's time, so that a countdown is right on a machine whose clock is not. */
export const now = () => Date.now() + offset;

export async function ask(path, { method = "GET", body, patience = PATIENCE } = {}) {
  let reply, answer;
  try {
    reply = await fetch(`v1/dashboard/${path}`, {
      method,
      body,
      headers: { Authorization: `Bearer ${localStorage.getItem(SESSION) ?? ""}` },
      signal: AbortSignal.timeout(patience),
    });
    answer = await reply.json();
  } catch {
    throw new Refusal(0, "The api service does not answer.");
  }
  if (!reply.ok) throw new Refusal(reply.status, answer.message);
  if (answer.now) offset = answer.now - Date.now();
  return answer;
}

export async function logIn(ticket) {
  localStorage.setItem(SESSION, (await ask("session", { method: "POST", body: ticket })).token);
}

export async function logOut() {
  try {
    await ask("session", { method: "DELETE" });
  } finally {
    localStorage.removeItem(SESSION);
  }
}
