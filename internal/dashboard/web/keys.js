// Shortcuts. All that they do can also be reached with Tab and Enter.

import { openDialog } from "./dialog.js";
import { h } from "./dom.js";

/** @typedef {{title: string, path: string, key: string}} Section */

/**
 * @param {Section[]} sections
 * @param {(path: string) => void} go
 */
export function listenForKeys(sections, go) {
  let last = "";
  addEventListener("keydown", (event) => {
    const target = /** @type {HTMLElement} */ (event.target), before = last;
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
    if (target.matches("input, select")) {
      if (event.key === "ArrowDown" && target.matches("[type=search]")) step(1);
      return;
    }
    const section = before === "g" && sections.find(({ key }) => key === event.key);
    last = event.key;
    if (section) go(section.path);
    else if (event.key === "/") /** @type {HTMLElement | null} */ (document.querySelector("main input[type=search]"))?.focus();
    else if (event.key === "j" || event.key === "k") step(event.key === "j" ? 1 : -1);
    else if (event.key === "?") showKeys(sections);
    else return;
    event.preventDefault();
  });
}

/**
 * Moves the focus to the next or the last row or node.
 * @param {number} by
 */
function step(by) {
  const items = [...document.querySelectorAll("main tbody tr, main a.node")].flatMap((item) => item.closest("a") ?? item.querySelector("a") ?? []);
  const here = document.activeElement?.closest("tr")?.querySelector("a") ?? document.activeElement;
  items[items.findIndex((item) => item === here) + by]?.focus();
}

/** @param {Section[]} sections */
export function showKeys(sections) {
  const keys = [
    ...sections.map(({ key, title }) => [`g ${key}`, `Go to ${title}`]),
    ["/", "Search"], ["j k", "Next or previous row"], ["← ↑ ↓ →", "Move on the fleet map"], ["Enter", "Open"], ["Esc", "Close a dialog"], ["?", "This list"],
  ];
  openDialog("Keyboard shortcuts", (dialog) => [
    h("dl.keys", {}, keys.map(([pressed, effect]) => [h("dt", {}, pressed.split(" ").map((key) => h("kbd", {}, key))), h("dd", {}, effect)])),
    h("footer", {}, h("button", { onclick: dialog.close }, "Close")),
  ]);
}
