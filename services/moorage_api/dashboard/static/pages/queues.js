// The tree of queues, with their usage and deadlines.

import { h } from "../dom.js";
import { to } from "../router.js";
import { empty, heading, link, meter, note, pager, results, search, until } from "../components.js";
import { amount, count, duration, number, resourceName } from "../format.js";

function limits(queue, max) {
  const over = Object.entries(max).filter(
    ([resource, limit]) => queue.used[resource] - queue.stopping[resource] > limit,
  );
  const named = ([resource, limit]) =>
    resource === "cpu" || resource === "memory"
      ? amount(resource, limit)
      : `${resourceName(resource)}: ${number(limit)}`;
  return over.map(named).join(" and ");
}

function deadlines(queue) {
  const coming = queue.deadlines.map(({ at, max }) =>
    h(
      "p.countdown",
      h("strong", "Preemption ", until(Date.parse(at))),
      ` Tasks are stopped down to ${limits(queue, max)}.`,
    ),
  );
  const overdue = h(
    "p.countdown.overdue",
    h("strong", "Overdue"),
    " Its deadline has passed, and it is still over.",
  );
  const fromAbove =
    queue.preemptedFor &&
    h(
      "p.countdown",
      h("strong", "Its tasks may be preempted"),
      ` ${queue.preemptedFor} is over its max. This queue's own delay does not protect them.`,
    );
  const preempting =
    queue.preempted > 0 &&
    h("p.countdown", h("strong", `${count(queue.preempted, "task")} being preempted`));
  const never =
    queue.delaySeconds === null &&
    limits(queue, queue.max) &&
    note("Over its max, so new tasks wait.");
  return [queue.overdue && overdue, coming, fromAbove, preempting, never];
}

function usage(queue, resource) {
  const [used, max, guaranteed] = [queue.used, queue.max, queue.guaranteed].map(
    (each) => each[resource],
  );
  const guarantee = guaranteed && note(`${amount(resource, guaranteed)} guaranteed`);
  if (max !== undefined) return h("", meter(resource, used, max, guaranteed), guarantee);
  const worthShowing = guaranteed || (used > 0 && resource !== "tasks");
  return (
    worthShowing &&
    h(
      ".meter.unlimited",
      h(
        ".legend",
        h("span", resourceName(resource)),
        h("b", amount(resource, used), note(", no max")),
      ),
      guarantee,
    )
  );
}

/** A `brief` one shows only the resources that have a quota. */
export function queueRow(queue, { brief } = {}) {
  const hasQuota = (resource) => resource in queue.max || resource in queue.guaranteed;
  const limited = Object.keys(queue.max).length > 0;
  const grace =
    queue.delaySeconds === null
      ? "no deadline for its own max"
      : `${duration(queue.delaySeconds * 1000).replace(/ 0 \w+$/, "")} grace`;
  const tasks = (filters) => to("tasks", null, { queue: queue.queue, ...filters });
  const inState = (state, size, tone) =>
    size > 0 &&
    h("a.badge", { class: tone, href: tasks({ state }) }, `${number(size)} ${state.toLowerCase()}`);
  return h(
    "article.queue",
    {
      key: queue.queue,
      "aria-label": queue.queue,
      "--depth": brief ? 0 : Math.min(queue.queue.split(".").length - 1, 4),
    },
    h(
      "header",
      h("h3", queue.queue),
      note(link(tasks(), count(queue.used.tasks, "task")), !brief && limited && ` · ${grace}`),
      inState("WAITING", queue.waiting, "warn"),
      inState("STOPPING", queue.stopping.tasks),
      !brief &&
        h(
          "a.note.preempted",
          { href: tasks({ state: "STOPPED", find: "preempted" }) },
          "Preempted tasks",
        ),
    ),
    h(
      ".meters",
      Object.keys(queue.used)
        .filter((each) => !brief || hasQuota(each))
        .map((each) => usage(queue, each)),
    ),
    deadlines(queue),
  );
}

export function queuesPage({ queues }) {
  const rows = queues.rows.map((each) => queueRow(each));
  return [
    heading("Queues", { actions: search("Name") }),
    results(
      "queues",
      h(".tree", queues.total ? rows : empty("No queue matches")),
      pager(queues),
    ),
  ];
}
