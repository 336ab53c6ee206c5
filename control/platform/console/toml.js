// Writes a stored scenario's JSON as TOML, for a person to edit.

/** @param {unknown} value */
const isTable = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** @param {object} table */
const pairs = (table) =>
  Object.entries(table)
    .filter(([, value]) => value !== null)
    .map(([key, value]) => `${/^[\w-]+$/.test(key) ? key : JSON.stringify(key)} = ${inline(value)}`);

/** @type {(value: any) => string} */
function inline(value) {
  if (Array.isArray(value)) return `[${value.map(inline).join(", ")}]`;
  return isTable(value) ? `{ ${pairs(value).join(", ")} }` : JSON.stringify(value);
}

/** @param {object} scenario */
export function toToml(scenario) {
  const entries = Object.entries(scenario);
  const sections = entries.flatMap(([key, value]) =>
    [value]
      .flat()
      .filter(isTable)
      .map((table) => [Array.isArray(value) ? `[[${key}]]` : `[${key}]`, ...pairs(table)].join("\n")),
  );
  const topLevel = Object.fromEntries(entries.filter(([, value]) => ![value].flat().some(isTable)));
  return [pairs(topLevel).join("\n"), ...sections].join("\n\n");
}
