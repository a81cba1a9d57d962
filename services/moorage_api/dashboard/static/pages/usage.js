// What a service's running tasks use, against what they reserve, and how its count follows that.

import { h } from "../dom.js";
import { badge, bar, note, panel } from "../components.js";
import { count, number, resourceName } from "../format.js";

const UNITS = { cpu: "units", memory: "MiB" };

const figure = (name, value, ...below) =>
  h(".meter", { key: name }, h(".legend", h("span", name), h("b", value)), below);

function resource(name, amount) {
  if (!amount) return figure(resourceName(name), "No data");
  const { used, reserved, percent } = amount;
  const shown = number(Math.round(used));
  if (!reserved) return figure(resourceName(name), `${shown} ${UNITS[name]}`, note("None reserved"));
  return figure(
    resourceName(name),
    `${number(percent)}%`,
    bar(name, used, reserved),
    note(`${shown} of ${number(reserved)} ${UNITS[name]}`),
  );
}

function requests({ requestsPerSecond: rate, runningTasks: tasks }) {
  if (rate === null) return figure("Requests", "No data");
  const each = tasks > 0 && note(`${number((60 * rate) / tasks)} a minute for each task`);
  return figure("Requests", `${number(rate)} a second`, each);
}

export const usagePanel = (usage) =>
  panel(
    "Usage",
    [
      usage.simulatedTasks > 0 && [badge("warn", "simulated"), " "],
      `${count(usage.measuredTasks, "task")} measured`,
    ],
    h(
      ".padded.across.usage",
      h(".meters", resource("cpu", usage.cpu), resource("memory", usage.memory), requests(usage)),
      usage.notes.length > 0 && h("p", note(usage.notes.join(" "))),
    ),
  );

export const autoscalingPanel = (lines = []) =>
  lines.length > 0 &&
  panel("Autoscaling", null, h(".padded", lines.map((line) => h("p", line))));
