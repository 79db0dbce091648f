// Asks for a token, at whatever address the user came to.

import { messageOf, session, signIn } from "../api.js";
import { h, typed } from "../dom.js";
import { command } from "../parts.js";
import { brand } from "../shell.js";

/** @param {import("../page.js").Page} page */
export function showLogin(page) {
  let token = "", problem = session.notice;
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    signIn(token.trim()).catch((error) => {
      problem = messageOf(error);
      page.draw();
    });
  };
  document.title = "Sign in · berth";
  page.view = () => h("form.login.card", { onsubmit },
    h("div.brand", {}, brand()),
    h("h1", {}, "Sign in"),
    problem && h("p.notice.bad", { key: "problem", role: "alert" }, problem),
    h("label.field", {}, "Token", h("input", { type: "password", name: "token", required: true, autocomplete: "current-password", oninput: (/** @type {Event} */ event) => (token = typed(event)) })),
    h("button.solid", {}, "Sign in"),
    h("p.quiet", {}, "Your token is the BERTH_TOKEN that ", h("code", {}, "berth env"), " prints. Or open the link that this command prints:"),
    command("berth dashboard"));
  page.draw();
  page.root.querySelector("input")?.focus();
}
