// The list of instances, the page of one, and the overview's zone cards.

import { instanceActions } from "../actions.js";
import { clusterOption, to } from "../router.js";
import { h } from "../dom.js";
import * as ui from "../components.js";
import {
  badge,
  bar,
  empty,
  facts,
  link,
  meter,
  meters,
  note,
  panel,
  simulated,
} from "../components.js";
import {
  COMMON_RESOURCES,
  count,
  moment,
  number,
  resourceName,
  sentence,
  short,
  shownResources,
  zoneName,
} from "../format.js";
import { taskList } from "./tasks.js";

const CAPABILITY = "moorage.capability.";
const TONES = { disconnected: "bad", impaired: "bad", quarantined: "bad" };

const name = (instance) => link(to("instances", instance.id), instance.hostname);
const closedBadge = ({ condition }) =>
  condition !== "open" && badge(TONES[condition] ?? "warn", condition);

function marks(instance) {
  return [
    closedBadge(instance),
    instance.simulated && simulated(),
    instance.unenforced &&
      badge("", "limits not enforced", "It does not enforce tasks' CPU and memory limits"),
  ];
}

function lostReservations({ reservations, tasks, tasksUnknown }) {
  const lost = count(reservations - tasks, "lost task");
  return tasksUnknown && reservations > tasks && `Still reserved for ${lost}`;
}

export function simulatedShare({ instances, simulated: some }) {
  return some > 0 && simulated(some === instances ? "simulated" : `${number(some)} simulated`);
}

export function noInstances() {
  return empty(
    "No instances yet",
    "Join this host, or try some simulated ones.",
    ["moorage agent", "moorage agent --simulate m5.xlarge --count 6 --zones a,b"]
      .map((command) => command + clusterOption())
      .join("\n"),
  );
}

export function zoneCard(zone) {
  const all = to("instances", null, { zone: zone.zone });
  const mixed = zone.simulated < zone.instances;
  const line = (each) =>
    h(
      "li",
      { key: each.id },
      h("span.who", name(each), closedBadge(each), mixed && each.simulated && simulated()),
      COMMON_RESOURCES.map((resource) => bar(resource, ...each.resources[resource])),
    );
  return h(
    "article.zone",
    { key: zone.zone, "data-row": true },
    h(
      "header",
      h("h3", link(all, zoneName(zone.zone))),
      note(count(zone.instances, "instance")),
      zone.closed > 0 && badge("warn", `${number(zone.closed)} closed`),
      simulatedShare(zone),
    ),
    meters(zone.resources),
    h(
      "ul.fullest",
      h(
        "li.legend",
        { "aria-hidden": "true" },
        ["Instance", "CPU", "Mem", "ENI"].map((each) => h("span", each)),
      ),
      zone.first.map(line),
    ),
    zone.instances > zone.first.length &&
      h("a.more", { href: all }, `${number(zone.instances - zone.first.length)} more`),
  );
}

export function instancesPage({ zones, totals, instances }) {
  const everywhere = zones.reduce((sum, [, size]) => sum + size, 0);
  if (!everywhere) return [ui.heading("Instances"), h(".panel", noInstances())];
  const resources = shownResources(totals.resources);
  const columns = {
    Instance: (each) => [
      h(".line", name(each), marks(each)),
      note([each.type, zoneName(each.zone)].filter(Boolean).join(" · ")),
      each.faults.map((fault) => h("span.note.clamped", sentence(fault))),
      lostReservations(each) && note(lostReservations(each)),
    ],
    Tasks: (each) => [number(each.tasks), each.tasks > 0 && each.tasksUnknown && note("unknown")],
    ...Object.fromEntries(
      resources.map((of) => [resourceName(of), (each) => meter(of, ...each.resources[of])]),
    ),
  };
  return [
    ui.heading("Instances", { actions: ui.search("Name, id, attribute or condition") }),
    h(
      ".filters",
      ui.choices("zone", [
        [null, "All zones", everywhere],
        ...zones.map(([zone, size]) => [zone, zoneName(zone), size]),
      ]),
      ui.choices("sort", [
        [null, "Fullest"],
        ["emptiest", "Emptiest"],
        ["name", "By name"],
      ]),
    ),
    instances.total
      ? [
          panel(
            "Reserved",
            [
              count(totals.instances, "instance"),
              totals.closed > 0 && badge("warn", `${number(totals.closed)} closed`),
              simulatedShare(totals),
            ],
            h(".padded.across", meters(totals.resources)),
          ),
          ui.results(
            "instances",
            ui.table("instances", instances.rows, (each) => each.id, columns),
            ui.pager(instances),
          ),
        ]
      : ui.results("instances", empty("No instance matches")),
  ];
}

/** An agent has many capabilities, each an attribute with no value, so they share one row. */
function attributes({ attributes: all }) {
  const isCapability = ([name]) => name.startsWith(CAPABILITY);
  const capabilities = all.filter(isCapability).map(([name]) => name.slice(CAPABILITY.length));
  const others = all.filter((each) => !isCapability(each));
  return facts([
    ...others.map(([name, value]) => [name, value || "(no value)"]),
    [`${CAPABILITY}*`, capabilities.join(", ")],
  ]);
}

function drainPanel({ draining, tasks, drainBlockers, drainWarnings }) {
  if (!draining) return null;
  const blocker = ([service, why]) =>
    h("p.why", service && [link(to("services", service), service), ": "], ui.prose(why));
  const progress = tasks ? "Its services are moving their tasks away." : "No task is left.";
  return panel(
    "Drain",
    `${count(tasks, "task")} left`,
    h(
      ".padded",
      drainBlockers.length ? drainBlockers.map(blocker) : h("p", progress),
      drainWarnings.map((each) => note(each)),
    ),
  );
}

export function instancePage({ instance, ...tasks }) {
  const about = facts([
    ["Id", h("code", instance.id)],
    ["Zone", instance.zone && link(to("instances", null, { zone: instance.zone }), instance.zone)],
    ["Agent", instance.agentVersion],
    ["Joined", moment(instance.registeredAt)],
    ["Closed because", instance.faults.map(sentence).join(". ")],
    ["Tasks count as lost", instance.leaseEnds && ui.until(instance.leaseEnds)],
    ["Quarantine ends", instance.quarantinedUntil && ui.until(instance.quarantinedUntil)],
    [
      "To lift it now",
      instance.quarantinedUntil &&
        h("code", `moorage drain --undo ${short(instance.id)}${clusterOption()}`),
    ],
    ["Host ports taken", instance.ports.join(", ")],
  ]);
  return [
    ui.heading(instance.hostname, {
      above: link(to("instances"), "Instances"),
      badges: marks(instance),
      actions: instanceActions(instance),
    }),
    drainPanel(instance),
    panel("Reserved", lostReservations(instance), h(".padded.across", meters(instance.resources))),
    h(
      ".columns.even",
      panel("Instance", null, about),
      panel("Attributes", null, attributes(instance)),
    ),
    taskList(tasks),
  ];
}
