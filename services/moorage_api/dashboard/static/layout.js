// What surrounds every page: the navigation, the state of the connection, and the login.

import { currentRoute, path, to } from "./router.js";
import { confirmation } from "./actions.js";
import { h } from "./dom.js";
import { SECTIONS, help, showHelp } from "./shortcuts.js";
import { since } from "./components.js";
import { now } from "./api.js";
import { number, sentence } from "./format.js";

const FRESH_MS = 10000;
const THEMES = ["auto", "light", "dark"];
const theme = () => localStorage.getItem("moorage.theme") ?? "auto";

export const applyTheme = () => (document.documentElement.dataset.theme = theme());

function nextTheme() {
  localStorage.setItem("moorage.theme", THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
  applyTheme();
}

const brand = () =>
  h("a.brand", { href: to("overview") }, h("img", { src: "static/icon.svg", alt: "" }), "Moorage");

function clusterPicker(clusters) {
  const { cluster, section } = currentRoute();
  const known = clusters.some((each) => each.name === cluster);
  const label = ({ name, stuck }) =>
    stuck && name !== cluster ? `${name} · ${number(stuck)} stuck` : name;
  return h(
    "label.cluster",
    h("span", "Cluster"),
    h(
      "select",
      {
        value: cluster,
        onchange: (event) => location.assign(`#/${path({ cluster: event.target.value, section })}`),
      },
      (known ? clusters : [...clusters, { name: cluster }]).map((each) =>
        h("option", { key: each.name, value: each.name }, label(each)),
      ),
    ),
  );
}

function navigation(clusters) {
  const route = currentRoute();
  const stuck = clusters.find((each) => each.name === route.cluster)?.stuck;
  return h(
    "nav.sections",
    { "aria-label": "Sections" },
    SECTIONS.map((section) =>
      h(
        "a",
        { href: to(section), "aria-current": section === route.section && "page" },
        sentence(section),
        section === "stuck" && stuck > 0 && h("span.tally", number(stuck)),
      ),
    ),
  );
}

const alarm = (title, ...text) => h(".alarm", { key: title }, h("strong", title), h("span", text));

function outages(byService) {
  const names = Object.keys(byService);
  const messages = names.map((name) => `${byService[name]}.`);
  if (names.length <= 2) return messages.map((each, at) => alarm(`Outage: ${names[at]}`, each));
  const summary = h("summary", h("strong", `${names.length} outages`), names.join(", "));
  return h(
    "details.alarm",
    summary,
    messages.map((each) => h("p", each)),
  );
}

function alarms({ connectionError, lastResponseAt, status, data }) {
  if (!connectionError) return outages(status?.outages ?? {});
  const age = h(
    "span",
    { "aria-hidden": "true" },
    " What you see is ",
    since(lastResponseAt),
    " old.",
  );
  return alarm("Lost contact", connectionError, data && age, " Trying again…");
}

const logOutAlarm = ({ logOutError }, logOut) =>
  logOutError &&
  alarm(
    "You are still logged in",
    `${logOutError} `,
    h("button.button", { onclick: logOut }, "Try again"),
  );

export function layout(state, page, { logOut, redraw }) {
  const clusters = state.status?.clusters ?? [];
  const fresh = now() - state.lastResponseAt < FRESH_MS;
  const [tone, word] = state.connectionError
    ? ["bad", "No contact"]
    : fresh
      ? ["good", "Live"]
      : ["", "Connecting"];
  return [
    h(
      "button.skip",
      { onclick: () => document.querySelector("main").focus() },
      "Skip to the content",
    ),
    h(
      "header.top",
      h(
        ".inner",
        brand(),
        clusterPicker(clusters),
        navigation(clusters),
        h("span.connection", { class: tone }, word),
      ),
    ),
    h(".alarms", { role: "alert" }, alarms(state), logOutAlarm(state, logOut)),
    h(
      "main",
      {
        key: "main",
        tabindex: -1,
        class: (state.connectionError || !fresh) && "stale",
        "aria-busy": state.loading && "true",
      },
      page,
    ),
    h(
      "footer.bottom",
      h(
        "span",
        state.status && `Logged in with ${state.status.key}`,
        state.status?.mayWrite === false && ", which is read-only",
        state.status?.queues.length > 0 && `. It sees only ${state.status.queues.join(", ")}`,
      ),
      h("button", { onclick: showHelp }, "Shortcuts"),
      h("button", { onclick: () => redraw(nextTheme()) }, `Theme: ${theme()}`),
      h("button", { onclick: logOut }, "Log out"),
    ),
    help(),
    confirmation(),
  ];
}

export function loginPage(why) {
  return h(
    "main.login",
    h(
      ".panel",
      brand(),
      h("h1", "Log in with a link"),
      h("p.why", { role: "status" }, why),
      h(
        "p",
        "Run this where Moorage is up, or where you have one of its access keys, and follow the link:",
      ),
      h("pre.command", "moorage open"),
    ),
  );
}
