// The page for people, tokens, and access to the console.

import { ActionButton, Form } from "../actions.js";
import { ClientError, apiWrite } from "../api.js";
import { usePoll, useState } from "../hooks.js";
import { html, input, renderWhenLoaded, select, table } from "../ui.js";
import { PasswordForm, newPasswordInput } from "./password.js";
import { Tokens } from "./tokens.js";

/** @import { FormFields, Page, PageProps, Person } from "../types" */

/** @param {string} name */
async function removePerson(name) {
  try {
    await apiWrite("DELETE", `/v1/people/${name}`);
  } catch (error) {
    const agents = error instanceof ClientError && error.problem.agents?.join(", ");
    if (!agents) throw error;
    const question = `${name} enrolled these agents, and has seen their tokens: ${agents}. Remove ${name} and keep the agents? To revoke their tokens, cancel, and first remove them on the Agents page.`;
    if (confirm(question)) await apiWrite("DELETE", `/v1/people/${name}?agents=keep`);
  }
}

/** @param {PageProps} props */
export function People({ session }) {
  /** @type {{ data?: Page<Person> }} */
  const people = usePoll("/v1/people", 5000);
  const [resetting, setResetting] = useState("");
  const [outcome, setOutcome] = useState("");
  const finishReset = () => {
    setOutcome(`${resetting} has the new password, and is signed out everywhere.`);
    setResetting("");
  };
  const [isOwner, isOpen] = [session.role === "owner", session.open_to_members];
  const roles = isOwner ? ["member", "admin", "owner"] : ["member"];
  /** @type {(fields: FormFields, form: HTMLFormElement) => Promise<void>} */
  const add = (fields, form) => apiWrite("POST", "/v1/people", fields).then(() => form.reset());
  /** @param {Person} person */
  const actions = ({ name, role }) =>
    roles.includes(role) &&
    html`<span class="row">
      ${roles.filter((other) => other !== role).map((role) => html`<${ActionButton} key=${role} confirmText=${`Make ${name} ${role}?`} action=${() => apiWrite("PATCH", `/v1/people/${name}`, { role })}>Make ${role}<//>`)}
      ${name !== session.name && html`<button type="button" onClick=${() => setResetting(name)}>Reset password</button>`}
      <${ActionButton}
        confirmText=${`Remove ${name}? The tokens that they made stop working.`}
        action=${() => removePerson(name)}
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
      <div role="status">${!resetting && outcome && html`<p>${outcome}</p>`}</div>
      ${
        resetting &&
        html`<h3>Reset the password of ${resetting}</h3>
          <${PasswordForm}
            key=${resetting}
            person=${resetting}
            button="Set password"
            onChanged=${finishReset}
          />`
      }
      <h3>Add a person</h3>
      <p class="faint">
        Members start and stop runs. Admins also confirm production runs, and manage members, tokens and
        agents. Owners manage everyone. A password has at least 10 characters.
      </p>
      <${Form} onSubmit=${add} button="Add person">
        ${input("Name", { name: "name", required: true })}${select("Role", roles, { name: "role" })}
        ${newPasswordInput("Password", "password")}
      <//>
    </section>
    <${Tokens} />
    <section class="card">
      <h2>The console</h2>
      <p class="row">
        <span class="grow"
          >${isOpen ? "Members may use it too. They cannot confirm a run, or see this page." : "Members cannot sign in here until an owner opens the console to them."}</span
        >
        ${isOwner && html`<${ActionButton} action=${() => apiWrite("PATCH", "/v1/console", { open_to_members: !isOpen })}>${isOpen ? "Close to members" : "Open to members"}<//>`}
      </p>
    </section>`;
}
