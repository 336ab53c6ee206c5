// Signing in, with a password or a one-time link.

import { keepProof, news, read } from "../api.js";
import { useAction, useEffect } from "../hooks.js";
import { Form, href, html, input, problem } from "../ui.js";

/** @param {{ link: string, notice?: string, done: () => void }} props */
export function SignIn({ link, notice, done }) {
  const { error, attempt } = useAction();
  /** @param {object} credentials */
  const enter = async (credentials) => {
    /** @type {{ proof: string }} */
    const { proof } = await read("/console/api/session", credentials);
    keepProof(proof);
    if (location.hash.startsWith(href("link"))) location.replace(href("agents"));
    done();
    news.dispatchEvent(new Event("changed"));
  };
  useEffect(() => void (link && attempt(() => enter({ link }))), [link]);
  useEffect(() => void (document.title = "Sign in · Brownout"), []);
  return html`<main class="narrow">
    <section class="card">
      <h1 class="brand"><img src="icon.svg" alt="" />Brownout</h1>
      ${problem(error || notice)}
      <${Form} send=${enter} button="Sign in">
        ${input("Account", { name: "account", required: true, autofocus: true, autocomplete: "organization" })}
        ${input("Name", { name: "name", required: true, autocomplete: "username" })}
        ${input("Password", { name: "password", type: "password", required: true, autocomplete: "current-password" })}
      <//>
      <p class="faint">
        On your own machine you need no password: <code>brownout console</code> prints a link that signs you
        in.
      </p>
    </section>
  </main>`;
}
