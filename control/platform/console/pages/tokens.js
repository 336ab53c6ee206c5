// The list of API tokens, and the form that makes one.

import { ActionButton, CopyableSecret, Form } from "../actions.js";
import { apiWrite } from "../api.js";
import { usePoll, useState } from "../hooks.js";
import { html, input, relativeTime, renderWhenLoaded, select, table } from "../ui.js";

/** @import { FormFields, Page, Token } from "../types" */

const SCOPES = [
  ["reliability:read reliability:run", "read and run"],
  ["reliability:read", "read"],
  ["reliability:run", "run"],
];

export function Tokens() {
  /** @type {{ data?: Page<Token> }} */
  const tokens = usePoll("/v1/tokens", 5000);
  const [issued, setIssued] = useState(/** @type {{ name: string, token: string } | null} */ (null));
  /** @type {(fields: FormFields, form: HTMLFormElement) => Promise<void>} */
  const add = async ({ name, scopes }, form) => {
    setIssued(await apiWrite("POST", "/v1/tokens", { name, scopes: scopes.split(" ") }));
    form.reset();
  };
  return html`<section class="card">
    <h2>Tokens</h2>
    ${renderWhenLoaded(tokens, ({ items }) =>
      items.length
        ? table(
            items,
            {
              Name: ({ name }) => name,
              Scopes: ({ scopes }) => scopes.join(", "),
              Made: ({ created_at }) => relativeTime(created_at),
              By: ({ made_by }) => made_by ?? "",
              "": ({ name }) =>
                html`<${ActionButton}
                  confirmText=${`Revoke ${name}? Whatever uses it stops working.`}
                  action=${() => apiWrite("DELETE", `/v1/tokens/${name}`)}
                  >Revoke<//
                >`,
            },
            ({ name }) => name,
          )
        : html`<p class="faint">
            No tokens yet. Make one for CI or a coding agent. A token can never confirm a production run.
          </p>`,
    )}
    <div role="status">
      ${issued && html`<${CopyableSecret} label=${`The token for ${issued.name}`} secret=${issued.token} />`}
    </div>
    <${Form} onSubmit=${add} button="Make token"
      >${input("Token name", { name: "name", required: true })}${select("May", SCOPES, { name: "scopes" })}<//
    >
  </section>`;
}
