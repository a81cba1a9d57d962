// The route is in the URL: "#/CLUSTER/SECTION/NAME?filters". So every view can be linked to.

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function currentRoute() {
  const [path, search = ""] = location.hash.slice(1).split(/\?(.*)/s);
  const [cluster, section, name] = path.split("/").slice(1).map(decoded);
  const query = Object.fromEntries(new URLSearchParams(search));
  return { cluster: cluster || "default", section: section || "overview", name, query };
}

/** The same string, after "clusters/", is the route of the page's data. */
export function path({ cluster, section, name, query = {} }) {
  const parts = [cluster, section, name].filter(Boolean).map(encodeURIComponent);
  const search = String(
    new URLSearchParams(Object.entries(query).filter(([, each]) => each != null)),
  );
  return parts.join("/") + (search && `?${search}`);
}

export const to = (section, name, query) =>
  `#/${path({ cluster: currentRoute().cluster, section, name, query })}`;

/** This page with other filters, from its first page. A null removes one. */
export function withFilters(changes) {
  const route = currentRoute();
  const query = { ...route.query, after: null, before: null, ...changes };
  return `#/${path({ ...route, query })}`;
}

/** What a command needs at its end, to act on the cluster that is showing. */
export function clusterOption() {
  const { cluster } = currentRoute();
  return cluster === "default" ? "" : ` --cluster ${cluster}`;
}
