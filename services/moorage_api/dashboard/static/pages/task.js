// The page of one task: its explanation, timeline, containers and logs.

import { taskActions } from "../actions.js";
import { to } from "../router.js";
import { h } from "../dom.js";
import * as ui from "../components.js";
import { badge, empty, facts, link, note, panel, prose, simulated } from "../components.js";
import { now } from "../api.js";
import { amount, count, duration, moment, number, sentence, short } from "../format.js";
import { needs } from "./services.js";
import { advice, cause } from "./stuck.js";
import { host, marks, owner } from "./tasks.js";
import { trafficPanel } from "./traffic.js";

const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

const heldBy = (holders) =>
  holders.length > 0 &&
  note(
    "Held by ",
    holders.map((each) => `${each.name} (${count(each.tasks, "task")})`).join(", "),
    ".",
  );

function funnel({ instances, funnel: rules }) {
  const step = (rule, left, removed) =>
    h(
      "li",
      { class: !left && removed > 0 && "last" },
      h("span", rule),
      h(
        ".bar",
        { "aria-hidden": "true" },
        h("i", { "--share": left / instances }),
        h("i.removed", { "--share": removed / instances }),
      ),
      h("b", number(left), removed > 0 && note(` (−${number(removed)})`)),
    );
  const steps = rules.map(({ rule, left, removed }) => step(sentence(rule), left, removed));
  return (
    instances > 0 &&
    section(
      "Instances left by each rule",
      h("ol.funnel", step("In the cluster", instances, 0), steps),
    )
  );
}

function misses(nearest) {
  const miss = (each) =>
    h(
      "li",
      h(
        ".line",
        link(to("instances", each.instance), each.host),
        note(each.zone),
        each.simulated && simulated(),
      ),
      each.lacks.map((lack) => h("p", sentence(lack.words), ". ", heldBy(lack.holders))),
    );
  return nearest.length > 0 && section("Nearest misses", h("ul.misses", nearest.map(miss)));
}

function fullQueue({ queue, resource, used, max, needed, holders }) {
  return section(
    ["The queue ", link(to("queues", null, { find: queue }), queue), " is full"],
    ui.meter(resource, used, max),
    h("p", `This task needs ${amount(resource, needed)}. `, heldBy(holders)),
  );
}

const section = (title, ...children) => h(".padded.findings", h("h3", title), children);

function why(explanation) {
  const tone = explanation.stuck || explanation.fault ? "bad" : "";
  return panel(
    explanation.stuck ? "Why it is stuck" : explanation.stoppedBy ? "Why it was stopped" : "Status",
    badge(`${tone} code`, explanation.code),
    h(".padded", h("p.cause.large", cause(explanation))),
    explanation.advice.length > 0 && section("What would help", advice(explanation.advice)),
    explanation.fullQueue && fullQueue(explanation.fullQueue),
    funnel(explanation),
    misses(explanation.misses),
    explanation.whyHere.length > 0 &&
      section(
        "Why this instance",
        explanation.whyHere.map((each) => h("p", prose(sentence(each)))),
      ),
  );
}

const gap = (millis) => (millis < 1000 ? `${Math.max(millis, 0)} ms` : duration(millis));

function timeline({ timeline: entries, deadline, atDeadline }) {
  const instants = entries.map(({ at }) => Date.parse(at));
  const steps = entries.map(({ what }, at) =>
    h(
      "li",
      h("p", sentence(what)),
      note(moment(instants[at]), at > 0 && ` · after ${gap(instants[at] - instants[at - 1])}`),
    ),
  );
  const due = Date.parse(deadline);
  const next =
    deadline &&
    h(
      "li",
      { class: due > now() && "coming" },
      h("p", `Deadline${due > now() ? "" : " passed"}: ${atDeadline}`),
      note(moment(due), due > now() && [" · ", ui.until(due)]),
    );
  return panel("Timeline", null, h("ol.timeline", steps, next));
}

function containers({ containers: all, unknown }) {
  const ports = (each) =>
    (each.bindings ?? [])
      .map((b) => `${b.host_port} → ${b.container_port}/${b.protocol}`)
      .join(", ");
  const description = (each) =>
    [
      unknown ? `last seen ${each.status.toLowerCase()}` : each.status.toLowerCase(),
      !unknown && each.health?.toLowerCase(),
      each.exit_code != null && `exited with ${each.exit_code}`,
      each.restart_count && `restarts: ${each.restart_count}`,
      each.reason,
      ports(each),
    ]
      .filter(Boolean)
      .join(" · ");
  return (
    all.length > 0 &&
    panel("Containers", null, facts(all.map((each) => [each.name, description(each)])))
  );
}

function output(task, logs) {
  if (!task.instance) return null;
  const { containers: all = [], problem, lines } = logs ?? {};
  const log = ([name, text]) =>
    h(
      ".log",
      { key: name },
      h("h3", name),
      h(
        "pre",
        { tabindex: 0, tail: true, "aria-label": `Log of ${name}` },
        text.replace(TERMINAL_CODES, "") || note("It has written nothing."),
      ),
    );
  return panel(
    "Logs",
    lines && all.length > 0 && `The last ${lines} lines`,
    problem && h(".padded", h("p.why", `The logs cannot be read: ${problem}`)),
    all.map(log),
    !problem && !all.length && empty(logs ? "No container has started" : "Asking its agent…"),
  );
}

export function taskPage({ task, explanation }, logs) {
  const about = facts([
    ["Id", h("code", task.id)],
    ["Definition", task.definition],
    ["Needs", needs(task.demand)],
    [
      "Queue",
      [
        link(to("queues", null, { find: task.queue }), task.queue),
        task.priority !== 0 && `, priority ${task.priority}`,
      ],
    ],
    [
      "Instance",
      task.instance && h(".line", host(task), note(task.zone), task.simulated && simulated()),
    ],
    ["Address", !task.simulated && task.address],
    ["Handled by", explanation.owner],
    ["Stopped by", explanation.stoppedBy],
  ]);
  return [
    ui.heading(`Task ${short(task.id)}`, {
      above: [link(to("tasks"), "Tasks"), note(" / "), owner(task)],
      badges: [marks(task), task.simulated && simulated()],
      actions: [taskActions(task), ui.traceLink(explanation.traceUrl)],
    }),
    h(
      ".columns",
      h(".stack", why(explanation), trafficPanel(explanation.traffic), output(task, logs)),
      h(".stack", timeline(explanation), panel("Task", null, about), containers(task)),
    ),
  ];
}
