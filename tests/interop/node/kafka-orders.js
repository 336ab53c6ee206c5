// `produce` sends five orders. Otherwise it awards points for them in a consumer group, and the repair
// relies on a unique key.
import { Kafka } from "kafkajs";
import pg from "pg";

const program = process.argv[2];
const kafka = new Kafka({ brokers: [process.env.BROWNOUT_PROXY_UP] });

if (program === "produce") {
  const producer = kafka.producer();
  await producer.connect();
  for (let number = 1001; number <= 1005; number++) {
    await producer.send({
      topic: "orders",
      messages: [{ value: JSON.stringify({ order: `ord-${number}` }) }],
    });
  }
  await producer.disconnect();
} else {
  const insert = `INSERT INTO points VALUES ($1, $2) ${program === "repaired" ? "ON CONFLICT DO NOTHING" : ""}`;
  const pool = new pg.Pool({ connectionString: `postgresql://postgres@${process.env.BROWNOUT_PROXY_DB}` });
  const consumer = kafka.consumer({ groupId: "points" });
  const committed = new Promise((resolve) => consumer.on(consumer.events.COMMIT_OFFSETS, resolve));
  await consumer.connect();
  await consumer.subscribe({ topic: "orders", fromBeginning: true });
  await consumer.run({
    async eachMessage({ message }) {
      const { order, points } = JSON.parse(message.value);
      await pool.query(insert, [order, points]);
    },
  });
  await committed;
  await consumer.disconnect();
  await pool.end();
}
