// Stores five orders through a node-postgres pool. The repair makes the row's id once, before the first attempt.
import { randomUUID } from "node:crypto";
import pg from "pg";
import { retry } from "./retry.js";

const pool = new pg.Pool({
  connectionString: `postgresql://postgres@${process.env.BROWNOUT_PROXY_UP}/postgres`,
});
const INSERT = "INSERT INTO orders (id, reference, placed_at) VALUES ($1, $2, $3)";

for (let number = 1001; number <= 1005; number++) {
  const reference = `ord-${number}`;
  if (process.argv[2] === "repaired") {
    const id = randomUUID();
    await retry(() => pool.query(`${INSERT} ON CONFLICT (id) DO NOTHING`, [id, reference, new Date()]));
  } else {
    await retry(() => pool.query(INSERT, [randomUUID(), reference, new Date()]));
  }
}
await pool.end();
