// Describes elements as values, and changes the document to match. Strings only ever become
// text nodes or attribute values. Elements that stay keep their focus, selection and scroll.

/** @typedef {Record<string, unknown>} Props */
/** @typedef {{tag: string, props: Props, children: (View | string)[]}} View */
/** @typedef {View | string | number | false | null | undefined | Children} Child */
/** @typedef {{[index: number]: Child, length: number}} Children */

const svgTags = new Set(["svg", "path"]);

/** @type {WeakMap<Node, View>} */
const shown = new WeakMap();

/**
 * Describes an element. The tag may have classes, like "td.number.quiet". The prop "key" follows
 * an item as it moves in a list, "style" is an object, and "onclick" and its like are handlers.
 * @param {string} tagAndClasses
 * @param {Props} [props]
 * @param {...Child} children
 * @returns {View}
 */
export function h(tagAndClasses, props = {}, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  if (classes.length > 0) props = { ...props, class: [...classes, props.class || ""].join(" ").trim() };
  return { tag, props, children: flatten(children, []) };
}

/**
 * @param {Child} child
 * @param {(View | string)[]} into
 */
function flatten(child, into) {
  if (Array.isArray(child)) for (const each of child) flatten(each, into);
  else if (typeof child === "number") into.push(String(child));
  else if (child) into.push(/** @type {View | string} */ (child));
  return into;
}

/**
 * Makes these the children of an element.
 * @param {Element} parent
 * @param {...Child} children
 */
export function render(parent, ...children) {
  patchChildren(parent, flatten(children, []));
}

/** @param {View | string | undefined} view */
function kindOf(view) {
  return typeof view === "object" ? `${view.tag} ${view.props.key ?? view.props.id ?? ""}` : "";
}

/**
 * @param {Element} parent
 * @param {(View | string)[]} views
 */
function patchChildren(parent, views) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (let node = parent.lastChild; node; node = node.previousSibling) {
    const kind = kindOf(shown.get(node));
    if (!spare.get(kind)?.push(node)) spare.set(kind, [node]);
  }
  const nodes = views.map((view) => patch(spare.get(kindOf(view))?.pop(), view));
  for (const left of spare.values()) for (const node of left) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {ChildNode | undefined} node
 * @param {View | string} view
 * @returns {ChildNode}
 */
function patch(node, view) {
  if (typeof view === "string") {
    if (node && node.nodeValue !== view) node.nodeValue = view;
    return node ?? document.createTextNode(view);
  }
  node ??= svgTags.has(view.tag) ? document.createElementNS("http://www.w3.org/2000/svg", view.tag) : document.createElement(view.tag);
  const element = /** @type {HTMLElement} */ (node);
  const before = shown.get(element);
  if (before === view) return element;
  shown.set(element, view);
  if (view.children.length > 0 || before?.children.length) patchChildren(element, view.children);
  for (const name in before?.props) if (!(name in view.props)) setProp(element, name, undefined);
  for (const name in view.props) if (view.props[name] !== before?.props[name]) setProp(element, name, view.props[name]);
  return element;
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {unknown} value
 */
function setProp(element, name, value) {
  if (name === "key") return;
  if (name === "style") {
    element.style.cssText = "";
    for (const [property, setting] of Object.entries(value ?? {})) element.style.setProperty(property, setting);
  } else if (name.startsWith("on") || name === "checked") {
    Reflect.set(element, name, value ?? null);
  } else if (name === "value" && element.matches("input, select")) {
    if (Reflect.get(element, name) !== value) Reflect.set(element, name, value ?? "");
  } else if (value === undefined || value === null || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : String(value));
  }
}

/**
 * The text in the field that an event is about.
 * @param {Event} event
 */
export function typed(event) {
  return /** @type {HTMLInputElement} */ (event.target).value;
}
