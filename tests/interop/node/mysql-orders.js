// Stores five orders through a mysql2 pool, each in a transaction that is retried as a whole.
// The repair relies on a unique key.
import mysql from "mysql2/promise";
import { retry } from "./retry.js";

const { BROWNOUT_PROXY_UP, MYSQL_USER, MYSQL_PASSWORD } = process.env;
const pool = mysql.createPool(
  `mysql://${MYSQL_USER}:${encodeURIComponent(MYSQL_PASSWORD)}@${BROWNOUT_PROXY_UP}/${MYSQL_USER}`,
);
const insert = process.argv[2] === "repaired" ? "INSERT IGNORE" : "INSERT";

async function store(reference) {
  const connection = await pool.getConnection();
  try {
    await connection.beginTransaction();
    await connection.execute(`${insert} INTO orders (reference) VALUES (?)`, [reference]);
    await connection.execute("UPDATE orders SET quantity = ? WHERE reference = ?", [2, reference]);
    await connection.commit();
  } finally {
    connection.release();
  }
}

for (let number = 1001; number <= 1005; number++) {
  await retry(() => store(`ord-${number}`));
}
await pool.end();
