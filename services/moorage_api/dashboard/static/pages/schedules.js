// The schedules, with their next firings and last results.

import { to } from "../router.js";
import * as ui from "../components.js";
import { badge, empty, link, note } from "../components.js";
import { moment, short } from "../format.js";

const TONES = { succeeded: "good", failed: "bad", missed: "bad", running: "busy" };

function nextFiring({ nextFiring, enabled }) {
  if (nextFiring) return ui.until(Date.parse(nextFiring));
  return note(enabled ? "None left" : "Disabled");
}

function lastRun({ runs: [run] }) {
  if (!run) return note("None yet");
  const [task] = run.tasks;
  return [
    moment(Date.parse(run.firing)),
    task && [" ", link(to("tasks", task), short(task))],
    note(run.reason),
  ];
}

const result = (run) => [badge(TONES[run.result] ?? "warn", run.result, run.reason), " "];

export function schedulesPage({ schedules }) {
  const table = ui.table("schedules", schedules.rows, (each) => each.name, {
    Schedule: (each) => [each.name, note(`${each.taskDefinition} · ${each.queue}`)],
    Expression: (each) => [each.expression, note(each.timezone)],
    "Next firing": nextFiring,
    "Latest run": lastRun,
    Results: (each) => each.runs.map(result),
  });
  const none = empty("No schedules", "An event with a schedule creates one.");
  return [
    ui.heading("Schedules", { actions: ui.search("Name") }),
    ui.results("schedules", schedules.total ? table : none, ui.pager(schedules)),
  ];
}
