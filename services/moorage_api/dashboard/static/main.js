// Polls for the page that is showing, while it is showing, and draws it.

import { currentRoute, path, to } from "./router.js";
import { draw, h } from "./dom.js";
import { applyTheme, layout, loginPage } from "./layout.js";
import { onKey } from "./shortcuts.js";
import { instancePage, instancesPage } from "./pages/instances.js";
import { overviewPage } from "./pages/overview.js";
import { queuesPage } from "./pages/queues.js";
import { schedulesPage } from "./pages/schedules.js";
import { servicePage, servicesPage } from "./pages/services.js";
import { stuckPage } from "./pages/stuck.js";
import { taskPage } from "./pages/task.js";
import { tasksPage } from "./pages/tasks.js";
import { empty, heading, link } from "./components.js";
import { arrive, leavePlace } from "./scroll.js";
import { cancelAction, connectActions } from "./actions.js";
import {
  WANTED_VIEW,
  logIn,
  logOut,
  now,
  rememberView,
  request,
  takeRememberedView,
} from "./api.js";
import { sentence } from "./format.js";

const LISTS = new Map([
  ["overview", overviewPage],
  ["stuck", stuckPage],
  ["services", servicesPage],
  ["tasks", tasksPage],
  ["instances", instancesPage],
  ["queues", queuesPage],
  ["schedules", schedulesPage],
]);
const DETAILS = new Map([
  ["services", servicePage],
  ["tasks", taskPage],
  ["instances", instancePage],
]);
const POLL_MS = 1500;
const TYPING_DELAY_MS = 120;

const pageOf = ({ section, name }) => (name ? DETAILS : LISTS).get(section);
/** The route without its filters. */
const currentPage = () => path({ ...currentRoute(), query: {} });

const state = {
  page: null,
  status: null,
  data: null,
  logs: null,
  pageError: "",
  connectionError: "",
  lastResponseAt: 0,
  loggedOut: "",
  logOutError: "",
  /** Whether `data` is missing, or was read with other filters. */
  loading: true,
};
/** Raised to discard the response to a poll that is under way. */
let pollNumber = 0;
let timer, ticket, loggingIn;

function content() {
  const page = pageOf(currentRoute());
  if (state.page !== currentPage()) return null;
  if (page && !state.pageError)
    return state.data ? page(state.data, state.logs) : h("p.loading", "Loading…");
  const back = link(
    state.status?.clusters.some(({ name }) => name === currentRoute().cluster)
      ? to("overview")
      : "#/",
    "Go to the overview",
  );
  return [heading("Nothing here"), empty(state.pageError || "There is no such page.", back)];
}

function redraw() {
  const { cluster, section, name } = currentRoute();
  const stuck = state.status?.clusters.find((each) => each.name === cluster)?.stuck;
  const prefix = state.connectionError ? "No contact · " : stuck ? `(${stuck}) ` : "";
  document.title = state.loggedOut
    ? "Log in · Moorage"
    : `${prefix}${name ?? sentence(section)} · ${cluster} · Moorage`;
  const view = state.loggedOut
    ? loginPage(state.loggedOut)
    : layout(state, content(), { logOut: onLogOut, redraw });
  draw(document.getElementById("app"), view);
}

async function onLogOut() {
  try {
    await logOut();
    pollNumber++;
    clearTimeout(timer);
    showLogin("You have logged out.");
  } catch (error) {
    state.logOutError = error.message;
  }
  redraw();
}

function showLogin(why) {
  cancelAction();
  Object.assign(state, {
    loggedOut: why,
    logOutError: "",
    connectionError: "",
    status: null,
    data: null,
    logs: null,
  });
}

/** A page that does not exist is shown as such. It is not a connection error. */
async function readPage(route) {
  try {
    return { data: pageOf(route) && (await request(`clusters/${path(route)}`)), pageError: "" };
  } catch (error) {
    if (error.status !== 400 && error.status !== 404) throw error;
    return { data: null, pageError: error.message };
  }
}

let readingLogs = false;

/** Fetched separately, so that a slow agent does not delay the page. */
async function readLogs() {
  if (readingLogs) return;
  const page = currentPage();
  readingLogs = true;
  const logs = await request(`clusters/${page}/logs`, { timeoutMs: 20000 }).catch((error) => ({
    containers: state.logs?.containers,
    problem: error.message,
  }));
  readingLogs = false;
  if (page === state.page && !state.loggedOut) redraw((state.logs = logs));
}

/** The ticket is kept until the server answers, so a link opened during an outage still works. */
async function redeemTicket() {
  const redeeming = ticket;
  ticket = null;
  try {
    await logIn(redeeming);
  } catch (error) {
    if (error.status !== 401) ticket ??= redeeming;
    else if (await request("status").catch(() => null)) return;
    throw error;
  }
}

async function poll() {
  clearTimeout(timer);
  const [thisPoll, began] = [++pollNumber, performance.now()];
  try {
    if (ticket) loggingIn = redeemTicket().finally(() => (loggingIn = null));
    await loggingIn;
    const [status, page] = await Promise.all([request("status"), readPage(currentRoute())]);
    if (thisPoll !== pollNumber) return;
    Object.assign(state, page, {
      status,
      connectionError: "",
      loggedOut: "",
      loading: false,
      lastResponseAt: now(),
    });
    if (state.data?.task?.instance) readLogs();
  } catch (error) {
    if (thisPoll !== pollNumber) return;
    if (error.status === 401) {
      showLogin(error.message);
      if (location.hash.length > "#/".length) rememberView();
    } else {
      Object.assign(state, { connectionError: error.message, loggedOut: "" });
    }
  }
  // A busy server is asked less often.
  const pause = state.connectionError
    ? POLL_MS
    : Math.min(POLL_MS + 4 * (performance.now() - began), 4 * POLL_MS);
  if (!state.loggedOut && !document.hidden) timer = setTimeout(poll, pause);
  redraw();
  if (!state.loading) arrive();
}

function onNavigate() {
  if (location.hash.startsWith("#login=")) {
    ticket = location.hash.slice("#login=".length);
    history.replaceState(null, "", takeRememberedView());
  }
  const moved = state.page !== currentPage();
  leavePlace(moved);
  cancelAction();
  state.loading = true;
  if (moved) Object.assign(state, { page: currentPage(), data: null, logs: null, pageError: "" });
  pollNumber++;
  clearTimeout(timer);
  timer = setTimeout(poll, moved ? 0 : TYPING_DELAY_MS);
  redraw();
  if (moved && state.status && !document.activeElement.matches("select"))
    document.querySelector("main").focus({ preventScroll: true });
}

applyTheme();
connectActions({
  mayWrite: () => state.status?.mayWrite,
  mayAdminister: () => state.status?.mayAdminister,
  redraw,
  poll,
});
addEventListener("hashchange", onNavigate);
addEventListener("keydown", onKey);
addEventListener("storage", (event) => event.key === WANTED_VIEW || poll(applyTheme()));
document.addEventListener("visibilitychange", () =>
  document.hidden ? clearTimeout(timer) : poll(),
);
setInterval(() => document.hidden || redraw(), 1000);
onNavigate();
