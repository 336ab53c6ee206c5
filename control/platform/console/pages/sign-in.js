// The page for signing in, with a password or a one-time link.

import { apiEvents, apiRead, saveCsrfToken } from "../api.js";
import { useAction, useEffect } from "../hooks.js";
import { Form, errorMessage, href, html, input } from "../ui.js";

/** @param {{ link: string, notice?: string, onSignedIn: () => void }} props */
export function SignIn({ link, notice, onSignedIn }) {
  const { error, attempt } = useAction();
  /** @param {object} credentials */
  const signIn = async (credentials) => {
    /** @type {{ proof: string }} */
    const { proof } = await apiRead("/console/api/session", credentials);
    saveCsrfToken(proof);
    if (location.hash.startsWith(href("link"))) location.replace(href("agents"));
    onSignedIn();
    apiEvents.dispatchEvent(new Event("changed"));
  };
  useEffect(() => {
    if (link) attempt(() => signIn({ link }));
  }, [link]);
  useEffect(() => {
    document.title = "Sign in · Brownout";
  }, []);
  return html`<main class="narrow">
    <section class="card">
      <h1 class="brand"><img src="icon.svg" alt="" />Brownout</h1>
      ${errorMessage(error || notice)}
      <${Form} onSubmit=${signIn} button="Sign in">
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
