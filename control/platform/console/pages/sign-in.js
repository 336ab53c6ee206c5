// The page for signing in, with a password or a one-time link.

import { Form } from "../actions.js";
import { apiEvents, apiRead, saveCsrfToken } from "../api.js";
import { useEffect, useState } from "../hooks.js";
import { errorMessage, href, html, input } from "../ui.js";

/** @param {{ link: string, notice?: string, onSignedIn: () => void }} props */
export function SignIn({ link, notice, onSignedIn }) {
  const [linkError, setLinkError] = useState("");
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
    if (link) signIn({ link }).catch((error) => setLinkError(error.message));
  }, [link]);
  useEffect(() => {
    document.title = "Sign in · Brownout";
  }, []);
  return html`<main class="narrow">
    <section class="card">
      <h1 class="brand"><img src="icon.svg" alt="" />Brownout</h1>
      ${errorMessage(linkError)} ${notice && html`<p role="status">${notice}</p>`}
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
