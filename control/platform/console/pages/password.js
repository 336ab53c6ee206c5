// The page on which a person changes their own password, and the form that also resets another's.

import { Form } from "../actions.js";
import { apiEvents, apiWrite } from "../api.js";
import { html, input } from "../ui.js";

/** @import { FormFields, PageProps } from "../types" */

export const PASSWORD_CHANGED = "password-changed";

/** @type {(label: string, name: string) => import("../types").Child} */
export const newPasswordInput = (label, name) =>
  input(label, { name, type: "password", required: true, minlength: 10, autocomplete: "new-password" });

/** @param {{ person: string, button: string, onChanged: () => void }} props */
export function PasswordForm({ person, button, onChanged }) {
  /** @param {FormFields} fields */
  const change = async ({ password, repeated }) => {
    if (password !== repeated) throw new Error("the two passwords differ");
    await apiWrite("PATCH", `/v1/people/${person}`, { password });
    onChanged();
  };
  return html`<${Form} onSubmit=${change} button=${button}>
    ${newPasswordInput("New password", "password")}${newPasswordInput("The same again", "repeated")}
  <//>`;
}

/** @param {PageProps} props */
export const Password = ({ session }) =>
  html`<h1>Password</h1>
    <section class="card">
      <p>
        You are ${session.name} in ${session.account}. A password has at least 10 characters. Changing it
        signs you out everywhere.
      </p>
      <${PasswordForm}
        person=${session.name}
        button="Change password"
        onChanged=${() => apiEvents.dispatchEvent(new Event(PASSWORD_CHANGED))}
      />
    </section>`;
