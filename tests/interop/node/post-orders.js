// Posts five orders at once with fetch. The flaw makes a key for each attempt, and the repair one for each order.
import { randomUUID } from "node:crypto";
import { retry } from "./retry.js";

async function post(reference, key) {
  const response = await fetch(`${process.env.BROWNOUT_PROXY_UP}/orders`, {
    method: "POST",
    headers: { "Content-Type": "application/json", "Idempotency-Key": key ?? randomUUID() },
    body: JSON.stringify({ reference, sku: "kettle", quantity: 1, sentAt: new Date() }),
  });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

await Promise.all(
  [1001, 1002, 1003, 1004, 1005].map((number) => {
    const key = process.argv[2] === "repaired" ? randomUUID() : undefined;
    return retry(() => post(`ord-${number}`, key));
  }),
);
