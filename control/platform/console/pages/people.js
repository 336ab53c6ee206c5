// The page for people, tokens, and access to the console.

import { apiWrite } from "../api.js";
import { usePoll, useState } from "../hooks.js";
import { ActionButton, Form, html, input, relativeTime, renderWhenLoaded, select, table } from "../ui.js";

/** @import { FormFields, Page, PageProps, Person, Token } from "../types" */

const SCOPES = [
  ["reliability:read reliability:run", "read and run"],
  ["reliability:read", "read"],
  ["reliability:run", "run"],
];

function Tokens() {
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
      ${
        issued &&
        html`<p>Copy the token for ${issued.name} now. It is not shown again.</p>
          <pre>${issued.token}</pre>`
      }
    </div>
    <${Form} onSubmit=${add} button="Make token"
      >${input("Token name", { name: "name", required: true })}${select("May", SCOPES, { name: "scopes" })}<//
    >
  </section>`;
}

/** @param {PageProps} props */
export function People({ session }) {
  /** @type {{ data?: Page<Person> }} */
  const people = usePoll("/v1/people", 5000);
  const [isOwner, isOpen] = [session.role === "owner", session.open_to_members];
  const roles = isOwner ? ["member", "admin", "owner"] : ["member"];
  /** @type {(fields: FormFields, form: HTMLFormElement) => Promise<void>} */
  const add = (fields, form) => apiWrite("POST", "/v1/people", fields).then(() => form.reset());
  /** @param {Person} person */
  const actions = ({ name, role }) =>
    roles.includes(role) &&
    html`<span class="row">
      ${roles.filter((other) => other !== role).map((role) => html`<${ActionButton} key=${role} confirmText=${`Make ${name} ${role}?`} action=${() => apiWrite("PATCH", `/v1/people/${name}`, { role })}>Make ${role}<//>`)}
      <${ActionButton}
        confirmText=${`Remove ${name}? The tokens that they made stop working.`}
        action=${() => apiWrite("DELETE", `/v1/people/${name}`)}
        >Remove<//
      ></span
    >`;
  return html`<h1>People and tokens</h1>
    <section class="card">
      <h2>People</h2>
      ${renderWhenLoaded(people, ({ items }) =>
        items.length
          ? table(
              items,
              { Name: ({ name }) => name, Role: ({ role }) => role, "": actions },
              ({ name }) => name,
            )
          : html`<p class="faint">Nobody yet. Confirming a production run takes an owner or an admin:</p>
              <pre>brownout people add NAME --role owner --operator ${session.account}</pre>`,
      )}
      <${Form} onSubmit=${add} button="Add person">
        ${input("Name", { name: "name", required: true })}${select("Role", roles, { name: "role" })}
        ${input("Password", { name: "password", type: "password", required: true, minlength: 10, autocomplete: "new-password" })}
      <//>
    </section>
    <${Tokens} />
    <section class="card">
      <h2>The console</h2>
      <p class="row">
        <span class="grow"
          >${isOpen ? "Members may use it too. They cannot confirm a run, or see this page." : "It is for owners and admins, until an owner opens it to members."}</span
        >
        ${isOwner && html`<${ActionButton} action=${() => apiWrite("PATCH", "/v1/console", { open_to_members: !isOpen })}>${isOpen ? "Close to members" : "Open to members"}<//>`}
      </p>
    </section>`;
}
