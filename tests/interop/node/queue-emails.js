// Queues an email for each of five orders with ioredis, which sends unanswered commands again when it
// reconnects. The repair queues them in a sorted set, where a job can be only once.
import Redis from "ioredis";

const redis = new Redis(`redis://${process.env.BROWNOUT_PROXY_UP}`);
redis.on("error", (error) => console.error(error.message));

for (let number = 1001; number <= 1005; number++) {
  const job = JSON.stringify({ template: "receipt", order: `ord-${number}` });
  if (process.argv[2] === "repaired") {
    await redis.zadd("emails", "NX", Date.now(), job);
  } else {
    await redis.lpush("emails", job);
  }
}
await redis.quit();
