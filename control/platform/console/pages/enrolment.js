// The form that enrols an agent, and shows how to start it.

import { CopyableSecret, Form } from "../actions.js";
import { apiWrite } from "../api.js";
import { useState } from "../hooks.js";
import { html, input } from "../ui.js";

/** @import { FormFields } from "../types" */

const samplePolicy = () => `[agent]
environment = "staging"

[platform]
url = "${location.origin}"
token_file = "agent.token"

[work]
faults = true
load = true

[[proxy]]
name = "inventory"
listen = "127.0.0.1:7001"
upstream = "http://127.0.0.1:8080"`;

export function Enrolment() {
  const [issued, setIssued] = useState(/** @type {{ name: string, token: string } | null} */ (null));
  /** @type {(fields: FormFields, form: HTMLFormElement) => Promise<void>} */
  const enrol = async (fields, form) => {
    setIssued(await apiWrite("POST", "agents", fields));
    form.reset();
  };
  return html`<section class="card">
    <h2>Enrol an agent</h2>
    <p class="faint">An agent runs the proxies, on a machine that can reach your services.</p>
    <${Form} onSubmit=${enrol} button="Enrol"
      >${input("Name of the new agent", { name: "name", required: true })}<//
    >
    <div role="status">
      ${
        issued &&
        html`<${CopyableSecret} label=${`The token for ${issued.name}`} secret=${issued.token} />
          <p>
            On that machine, save the token as <code>agent.token</code>. Beside it, save this as
            <code>policy.toml</code> with your own environment and proxy. Then run
            <code>brownout agent --policy policy.toml</code>.
          </p>
          <pre>${samplePolicy()}</pre>
          <p>
            For production, write <code>environment = "production"</code>. A person then has to confirm every
            fault.
          </p>`
      }
    </div>
  </section>`;
}
