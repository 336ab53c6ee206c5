// Awards points for each message of a queue until it is empty. The repair relies on a unique key.
import amqp from "amqplib";
import pg from "pg";
import { retry } from "./retry.js";

const [program, queue] = process.argv.slice(2);
const insert = `INSERT INTO points VALUES ($1, $2) ${program === "repaired" ? "ON CONFLICT DO NOTHING" : ""}`;
const pool = new pg.Pool({ connectionString: `postgresql://postgres@${process.env.BROWNOUT_PROXY_DB}` });
const IDLE_MS = 1000;

await retry(async () => {
  const broker = await amqp.connect(`amqp://${process.env.BROWNOUT_PROXY_UP}`);
  const channel = await broker.createChannel();
  await new Promise((resolve, reject) => {
    const idle = setTimeout(resolve, 5 * IDLE_MS);
    broker.on("error", reject).on("close", reject);
    let finish = idle;
    channel.consume(queue, async (message) => {
      const { order, points } = JSON.parse(message.content);
      await pool.query(insert, [order, points]);
      try {
        channel.ack(message);
      } catch (error) {
        reject(error);
      }
      clearTimeout(finish);
      finish = setTimeout(resolve, IDLE_MS);
    });
  });
  await broker.close();
});
await pool.end();
