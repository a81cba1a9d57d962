// The components that pages share: badges, panels, meters, tables, paging and filters.

import { currentRoute, withFilters } from "./router.js";
import { h } from "./dom.js";
import { now } from "./api.js";
import { duration, moment, number, resourceName, share, shownResources } from "./format.js";

export const badge = (tone, text, title) => h("span.badge", { class: tone, title }, text);
export const simulated = (text = "simulated") =>
  badge("simulated", text, "It runs nothing, and only accounts for resources");
export const link = (href, ...children) => h("a", { href }, children);
export const note = (...children) => h("span.note", children);

export const since = (at) => h("time", { title: moment(at) }, duration(now() - at));
export const until = (at) =>
  h("time", { title: moment(at) }, at > now() ? `in ${duration(at - now() + 999)}` : "now");

/** Text from the server, in which a command stands between backquotes. */
export const prose = (text) =>
  text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", part) : part));

export function traceLink(url, name = "Trace") {
  if (!/^https?:\/\//.test(url ?? "")) return null;
  return h("a.button.outward", { href: url, target: "_blank", rel: "noreferrer" }, name);
}

export function heading(title, { above, badges, actions } = {}) {
  return h(
    "header.heading",
    h("", above && h(".above", above), h(".line", h("h1", title), badges)),
    actions && h(".actions", actions),
  );
}

export function panel(title, aside, ...children) {
  return h(
    "section.panel",
    { key: title, "aria-label": title },
    h("header", h("h2", title), aside && h(".aside", aside)),
    children,
  );
}

export function empty(title, text, command) {
  return h(
    ".empty",
    h("strong", title),
    text && h("p", text),
    command && h("pre.command", command),
  );
}

export function facts(pairs) {
  const present = pairs.filter(([, value]) => value);
  return h(
    "dl.facts",
    present.map(([name, value]) => h("", h("dt", name), h("dd", value))),
  );
}

/** `mark` is a second amount to show on the track, such as a guarantee. */
export function bar(resource, used, whole, mark) {
  const scale = Math.max(used, whole, 1);
  const tone = used > whole ? "over" : whole && used >= 0.9 * whole ? "full" : "";
  const description = `${resourceName(resource)}: ${share(resource, used, whole)}`;
  return h(
    ".bar",
    { class: `${resource} ${tone}`, role: "img", "aria-label": description, title: description },
    h("i.used", { "--share": Math.min(used, whole) / scale }),
    used > whole && h("i.excess", { "--share": (used - whole) / scale }),
    mark > 0 && h("i.mark", { "--share": Math.min(mark / scale, 1) }),
  );
}

export function meter(resource, used, whole, mark) {
  return h(
    ".meter",
    h(
      ".legend",
      h("span", resourceName(resource)),
      h("b", whole || used ? share(resource, used, whole) : "0 / 0"),
    ),
    bar(resource, used, whole, mark),
  );
}

export function meters(resources) {
  return h(
    ".meters",
    shownResources(resources).map((name) => meter(name, ...resources[name])),
  );
}

/** `columns` maps each heading to a function of the row. In a narrow window, rows become cards. */
export function table(kind, rows, keyOf, columns) {
  const cells = Object.entries(columns);
  return h(
    "table",
    { class: kind },
    h(
      "thead",
      h(
        "tr",
        cells.map(([name]) => h("th", { scope: "col" }, name)),
      ),
    ),
    h(
      "tbody",
      rows.map((row) =>
        h(
          "tr",
          { key: keyOf(row), "data-row": true },
          cells.map(([name, cell]) => h("td", { "data-label": name }, cell(row))),
        ),
      ),
    ),
  );
}

/** A list's panel. While another filter or page is loading, its rows are hidden. */
export const results = (name, ...children) => h(".panel.results", { key: name }, children);

export function pager({ rows, total, start, previous, next }) {
  if (!previous && !next) return null;
  const step = (name, place) =>
    h(
      "a.button",
      { key: name, href: place && withFilters(place), "aria-disabled": !place && "true" },
      name,
    );
  const range = `${number(start + 1)}–${number(start + rows.length)} of ${number(total)}`;
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    note(rows.length ? range : "No rows are left after the last page."),
    step("Previous", previous && { before: previous }),
    step("Next", next && { after: next }),
  );
}

/** A filter by one of many names. It is left out while there is nothing to choose between. */
export function picker(filter, names) {
  const chosen = currentRoute().query[filter] ?? "";
  if (!chosen && names.length < 2) return null;
  return h(
    "select.picker",
    {
      key: filter,
      "aria-label": `Filter by ${filter}`,
      value: chosen,
      onchange: (event) => location.assign(withFilters({ [filter]: event.target.value || null })),
    },
    [...new Set(["", ...names, chosen])].map((name) =>
      h("option", { key: name, value: name }, name || `All ${filter}s`),
    ),
  );
}

export function search(placeholder) {
  return h("input.search", {
    type: "search",
    placeholder,
    "aria-label": placeholder,
    maxlength: 300,
    spellcheck: "false",
    value: currentRoute().query.find ?? "",
    oninput: (event) => location.replace(withFilters({ find: event.target.value || null })),
  });
}

/** Each option is [value, label, count]. The first is what the page shows without the filter. */
export function choices(filter, options) {
  const chosen = currentRoute().query[filter] ?? null;
  return h(
    "nav.choices",
    { key: filter, "aria-label": filter },
    options.map(([value, label, amount]) =>
      h(
        "a",
        {
          key: String(value),
          href: withFilters({ [filter]: value }),
          "aria-current": value === chosen && "true",
        },
        label,
        amount != null && h("small", number(amount)),
      ),
    ),
  );
}
