// The list of tasks, which the pages of a service and an instance show too.

import { currentRoute, to, withFilters } from "../router.js";
import { h } from "../dom.js";
import * as ui from "../components.js";
import { badge, empty, link, note } from "../components.js";
import { sentence, short } from "../format.js";

const TONES = { WAITING: "warn", ASSIGNED: "busy", STARTING: "busy", RUNNING: "good" };

export function stateBadge(task) {
  if (task.unknown) return badge("warn", "unknown", sentence(task.unknown));
  return badge(task.health === "UNHEALTHY" ? "" : TONES[task.state], task.state.toLowerCase());
}
export const owner = (task) =>
  task.service ? link(to("services", task.service), task.service) : task.group;
export const host = (task) =>
  task.instance && link(to("instances", task.instance), task.hostname || short(task.instance));

export function marks(task) {
  return [
    stateBadge(task),
    task.stuck && badge("bad", "stuck"),
    task.health === "UNHEALTHY" && badge("bad", "unhealthy"),
    task.preempted ? badge("warn", "preempted") : task.fault && badge("bad", `${task.fault} fault`),
  ];
}

function howLong(task) {
  if (task.unknown) return note(`last seen ${task.state.toLowerCase()}`);
  const since = ui.since(task.since);
  return task.state === "STOPPED" ? note(since, " ago") : note("for ", since);
}

function reason(task) {
  const text = task.unknown ?? task.reason;
  return text && h("span.clamped", text);
}

const COLUMNS = {
  Task: (each) => h("a.id", { href: to("tasks", each.id) }, short(each.id)),
  Service: (each) => [owner(each), note(each.definition)],
  State: (each) => [h(".line", marks(each)), howLong(each)],
  Instance: (each) =>
    each.instance && [h(".line", host(each), each.simulated && ui.simulated()), note(each.zone)],
  Reason: reason,
};

/** With its filters. Stopped tasks are listed only when they are asked for. */
export function taskList({ tasks, states, unknown, stoppedSearched, choices }) {
  const all = Object.values(states).reduce((sum, each) => sum + each, unknown);
  const options = Object.entries(states).map(([state, size]) => [
    state,
    sentence(state.toLowerCase()),
    size,
  ]);
  const { find, state, service, queue } = currentRoute().query;
  const nothing = empty(
    find || state || service || queue ? "No task matches" : "No tasks",
    find &&
      state !== "STOPPED" &&
      link(withFilters({ state: "STOPPED" }), "Search the stopped tasks"),
  );
  return [
    h(
      ".filters",
      ui.choices("state", [[null, "All tasks", all], ...options, ["STOPPED", "Recently stopped"]]),
      h(
        ".controls",
        ui.picker("service", choices.service),
        ui.picker("queue", choices.queue),
        ui.search("Id, ARN, or words of a row"),
      ),
    ),
    ui.results(
      "tasks",
      tasks.total ? ui.table("tasks", tasks.rows, (each) => each.id, COLUMNS) : nothing,
      ui.pager(tasks),
      stoppedSearched &&
        h(
          "p.footnote",
          `From the cluster's last ${stoppedSearched.toLocaleString("en-US")} stopped tasks.`,
        ),
    ),
  ];
}

export const tasksPage = (data) => [ui.heading("Tasks"), taskList(data)];
