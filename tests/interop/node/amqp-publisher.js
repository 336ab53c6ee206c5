// Publishes with confirms. `retry` sends five orders, each until it is confirmed. `burst` sends many
// numbers on two channels without waiting, and writes down which were confirmed.
import { writeFileSync } from "node:fs";
import amqp from "amqplib";
import { retry } from "./retry.js";

const [program, queue] = process.argv.slice(2);

async function withBroker(work) {
  const broker = await amqp.connect(`amqp://${process.env.BROWNOUT_PROXY_UP}`);
  // A lost connection also fails the publish that is waiting.
  broker.on("error", () => {});
  await work(broker);
  await broker.close();
}

function publish(channel, body) {
  return new Promise((resolve, reject) => {
    const confirmed = (error) => (error ? reject(error) : resolve());
    channel.sendToQueue(queue, Buffer.from(body), { persistent: true }, confirmed);
  });
}

if (program === "retry") {
  for (let number = 1001; number <= 1005; number++) {
    const body = JSON.stringify({ order: `ord-${number}` });
    await retry(() => withBroker(async (broker) => publish(await broker.createConfirmChannel(), body)));
  }
} else {
  await withBroker(async (broker) => {
    const channels = [await broker.createConfirmChannel(), await broker.createConfirmChannel()];
    const outcomes = { acked: [], nacked: [] };
    const send = (number) =>
      publish(channels[number % 2], String(number)).then(
        () => outcomes.acked.push(number),
        () => outcomes.nacked.push(number),
      );
    await Promise.all(Array.from({ length: 600 }, (_, number) => send(number)));
    writeFileSync("outcomes.json", JSON.stringify(outcomes));
  });
}
