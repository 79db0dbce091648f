// Modal dialogs. The browser keeps the focus inside one, closes it on Escape, and gives the focus back.

import { messageOf } from "./api.js";
import { h, render } from "./dom.js";
import { localised, sentence } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @param {string} title
 * @param {(dialog: {draw: () => void, close: () => void}) => Child} view
 */
export function openDialog(title, view) {
  const element = document.body.appendChild(document.createElement("dialog"));
  const dialog = { draw: () => render(element, h("h2", { id: "dialog-title" }, title), view(dialog)), close: () => element.close() };
  element.setAttribute("aria-labelledby", "dialog-title");
  element.onclose = () => element.remove();
  dialog.draw();
  element.showModal();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/**
 * Asks before it acts, and stays open to show a refusal.
 * @param {{title: string, text: Child, keep: string, confirm: string, harmless?: boolean}} words
 * @param {() => Promise<unknown>} act
 */
export function confirmThen({ title, text, keep, confirm, harmless }, act) {
  let busy = false, problem = "";
  openDialog(title, (dialog) => {
    const onclick = async () => {
      if (busy) return;
      busy = true;
      dialog.draw();
      await act().then(dialog.close, (error) => (problem = messageOf(error)));
      busy = false;
      dialog.draw();
    };
    return [
      h("p", {}, text),
      problem && h("p.notice.bad", { key: "problem", role: "alert" }, sentence(localised(problem))),
      h("footer", {},
        h("button", { autofocus: true, onclick: dialog.close }, keep),
        h("button.solid", { class: !harmless && "danger", "aria-busy": String(busy), onclick }, confirm)),
    ];
  });
}
