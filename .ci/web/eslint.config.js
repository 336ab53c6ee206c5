import js from "@eslint/js";
import globals from "globals";

const vendored = { htm: false, preact: false, preactHooks: false, uPlot: false };
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  { ignores: ["**/vendor/"] },
  js.configs.recommended,
  {
    languageOptions: { globals: { ...globals.browser, ...vendored } },
    rules: { "no-restricted-properties": ["error", ...markup.map((property) => ({ property }))] },
  },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
