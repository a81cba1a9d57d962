// Polls for the page that is showing, while it is showing, and draws it.

import { here, path, to } from "./address.js";
import { draw } from "./dom.js";
import { applyTheme, frame, loginPage } from "./frame.js";
import { onKey } from "./keys.js";
import { instancePage, instancesPage } from "./pages/instances.js";
import { overviewPage } from "./pages/overview.js";
import { queuesPage } from "./pages/queues.js";
import { servicePage, servicesPage } from "./pages/services.js";
import { stuckPage } from "./pages/stuck.js";
import { taskPage } from "./pages/task.js";
import { tasksPage } from "./pages/tasks.js";
import { empty, heading, link } from "./parts.js";
import { ask, logIn, logOut, now } from "./server.js";
import { sentence } from "./words.js";

const LISTS = new Map([
  ["overview", overviewPage],
  ["stuck", stuckPage],
  ["services", servicesPage],
  ["tasks", tasksPage],
  ["instances", instancesPage],
  ["queues", queuesPage],
]);
const DETAILS = new Map([
  ["services", servicePage],
  ["tasks", taskPage],
  ["instances", instancePage],
]);
const POLL = 1500;
const TYPING = 120;

const pageOf = ({ section, name }) => (name ? DETAILS : LISTS).get(section);
const subject = () => path({ ...here(), query: {} });

const state = {
  subject: null,
  status: null,
  data: null,
  logs: null,
  refused: "",
  lost: "",
  heardAt: 0,
  loggedOut: "",
};
let turn = 0;
let timer, ticket, loggingIn;

function content() {
  const page = pageOf(here());
  if (state.subject !== subject()) return null;
  if (page && !state.refused) return state.data && page(state.data, state.logs);
  const back = link(
    state.status?.clusters.some(({ name }) => name === here().cluster) ? to("overview") : "#/",
    "Go to the overview",
  );
  return [heading("Nothing here"), empty(state.refused || "There is no such page.", back)];
}

function redraw() {
  const { cluster, section, name } = here();
  const stuck = state.status?.clusters.find((each) => each.name === cluster)?.stuck;
  const sign = state.lost ? "No contact · " : stuck ? `(${stuck}) ` : "";
  document.title = state.loggedOut
    ? "Log in · Moorage"
    : `${sign}${name ?? sentence(section)} · ${cluster} · Moorage`;
  const view = state.loggedOut
    ? loginPage(state.loggedOut)
    : frame(state, content(), { logOut: leave, redraw });
  draw(document.getElementById("app"), view);
}

async function leave() {
  turn++;
  await logOut().catch(() => {});
  forget("You have logged out.");
  redraw();
}

function forget(why) {
  Object.assign(state, { loggedOut: why, lost: "", status: null, data: null, logs: null });
}

/** A page that does not exist is an answer too, and no loss of contact. */
async function readPage(place) {
  try {
    return { data: pageOf(place) && (await ask(`clusters/${path(place)}`)), refused: "" };
  } catch (error) {
    if (error.status !== 400 && error.status !== 404) throw error;
    return { data: null, refused: error.message };
  }
}

let readingLogs = false;

/** Apart from the page, which a slow agent must not hold up. */
async function readLogs() {
  if (readingLogs) return;
  const about = subject();
  readingLogs = true;
  const logs = await ask(`clusters/${about}/logs`, { patience: 20000 }).catch((error) => ({
    containers: state.logs?.containers,
    problem: error.message,
  }));
  readingLogs = false;
  if (about === state.subject && !state.loggedOut) redraw((state.logs = logs));
}

/** A link is kept until the server answers it, so one that is opened in an outage still works. */
async function spendTicket() {
  const spending = ticket;
  ticket = null;
  try {
    await logIn(spending);
  } catch (error) {
    if (error.status !== 401) ticket ??= spending;
    else if (await ask("status").catch(() => null)) return;
    throw error;
  }
}

async function poll() {
  clearTimeout(timer);
  const [mine, began] = [++turn, performance.now()];
  try {
    if (ticket) loggingIn = spendTicket().finally(() => (loggingIn = null));
    await loggingIn;
    const [status, page] = await Promise.all([ask("status"), readPage(here())]);
    if (mine !== turn) return;
    Object.assign(state, page, { status, lost: "", loggedOut: "", heardAt: now() });
    if (state.data?.task?.instance) readLogs();
  } catch (error) {
    if (mine !== turn) return;
    if (error.status === 401) forget(error.message);
    else Object.assign(state, { lost: error.message, loggedOut: "" });
  }
  // A busy server is asked less often.
  const pause = state.lost ? POLL : Math.min(POLL + 4 * (performance.now() - began), 4 * POLL);
  if (!state.loggedOut && !document.hidden) timer = setTimeout(poll, pause);
  redraw();
}

function arrive() {
  if (location.hash.startsWith("#login=")) {
    ticket = location.hash.slice("#login=".length);
    history.replaceState(null, "", "#/");
  }
  const moved = state.subject !== subject();
  if (moved) Object.assign(state, { subject: subject(), data: null, logs: null, refused: "" });
  turn++;
  clearTimeout(timer);
  timer = setTimeout(poll, moved ? 0 : TYPING);
  redraw();
  if (moved && state.status) {
    scrollTo(0, 0);
    if (!document.activeElement.matches("select"))
      document.querySelector("main").focus({ preventScroll: true });
  }
}

applyTheme();
addEventListener("hashchange", arrive);
addEventListener("keydown", onKey);
addEventListener("storage", () => poll(applyTheme()));
document.addEventListener("visibilitychange", () =>
  document.hidden ? clearTimeout(timer) : poll(),
);
setInterval(() => document.hidden || redraw(), 1000);
arrive();
