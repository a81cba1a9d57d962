// Pages are described with `h`, and `draw` makes the document match, changing only what differs, so
// that focus, selections and scrolling outlast each refresh. A string only ever becomes a text node
// or an attribute's value; the Content-Security-Policy makes the browser refuse any use as markup.

/** `name` is a tag with its classes, as in "a.button". False and null children are left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const first = children[0];
  const given = first?.constructor === Object && !first.tag ? children.shift() : {};
  const props = { ...given, class: [...classes, given.class].filter(Boolean).join(" ") || null };
  return { tag: tag || "div", props, children: flatten(children) };
}

function flatten(children) {
  return children
    .flat(Infinity)
    .filter((child) => child !== false && child != null && child !== "")
    .map((child) => (child.tag ? child : String(child)));
}

const drawn = new WeakMap();
const identity = (node) =>
  node.tag ? `${node.tag} ${node.props.key ?? node.props.class}` : "text";

export function draw(parent, ...described) {
  const reusable = new Map();
  for (const child of parent.childNodes) {
    const id = identity(drawn.get(child) ?? "");
    reusable.has(id) ? reusable.get(id).push(child) : reusable.set(id, [child]);
  }
  const children = flatten(described).map((node) => [node, reusable.get(identity(node))?.shift()]);
  for (const unused of [...reusable.values()].flat()) unused.remove();

  let next = parent.firstChild;
  for (let [node, child] of children) {
    child ??= node.tag ? document.createElement(node.tag) : document.createTextNode("");
    if (child === next) {
      next = next.nextSibling;
    } else if (child.contains(document.activeElement)) {
      // Moving it would take the focus away, so those in its way move instead.
      while (next !== child) {
        const passed = next;
        next = next.nextSibling;
        parent.append(passed);
      }
      next = child.nextSibling;
    } else {
      parent.insertBefore(child, next);
    }
    update(child, node);
  }
}

function update(element, node) {
  if (!node.tag) {
    // Appending keeps a selection, as in a log that grows.
    if (!node.startsWith(element.data)) element.data = node;
    else if (node.length > element.length) element.appendData(node.slice(element.length));
    return;
  }
  const before = drawn.get(element)?.props ?? {};
  const atEnd =
    node.props.tail && element.scrollHeight - element.scrollTop <= element.clientHeight + 8;
  // A log that is scrolled up may grow, but does not lose its first lines under the reader's eyes.
  const moves = node.props.tail && !atEnd && !`${node.children[0]}`.startsWith(element.textContent);
  drawn.set(element, node);
  if (!moves) draw(element, node.children);
  for (const name in { ...before, ...node.props }) {
    if (before[name] !== node.props[name]) set(element, name, node.props[name]);
  }
  // Once all is drawn, since a new element's height depends on the classes of its parents.
  if (atEnd) queueMicrotask(() => (element.scrollTop = element.scrollHeight));
}

function set(element, name, value) {
  if (name === "key" || name === "tail") return;
  if (name.startsWith("on")) element[name] = value ?? null;
  else if (name === "value") element.value = value;
  else if (name.startsWith("--")) element.style.setProperty(name, value ?? "");
  else if (value === false || value == null) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}
