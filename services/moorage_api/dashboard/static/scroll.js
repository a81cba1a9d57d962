// Where the window is scrolled to after the route changes. The browser cannot restore the place
// itself, because a page's rows arrive after it has tried.

import { currentRoute } from "./router.js";

history.scrollRestoration = "manual";

/** By the id of an entry in the browser's history. */
const places = new Map();
let entry, pending;

/** Call it before the new route is drawn. `moved` is false if only the filters have changed. */
export function leavePlace(moved) {
  if (!pending) places.set(entry, scrollY);
  entry = history.state?.entry ?? Math.random();
  history.replaceState({ entry }, "");
  const { after, before } = currentRoute().query;
  if (places.has(entry)) pending = () => scrollTo(0, places.get(entry));
  else if (moved) pending = () => scrollTo(0, 0);
  else pending = (after || before) && toTopOfList;
}

/** Call it once the route's data is drawn. */
export function arrive() {
  if (pending) pending();
  pending = null;
}

const toTopOfList = () => document.querySelector(".pager")?.parentElement.scrollIntoView();
