// Queues five emails on a cluster. ioredis sends a command again if its connection is lost.
import { Cluster } from "ioredis";

const cluster = new Cluster([`redis://${process.env.BROWNOUT_PROXY_UP}`]);
for (let number = 1001; number <= 1005; number++) {
  await cluster.rpush("{foo}:emails", JSON.stringify({ order: `ord-${number}` }));
}
await cluster.quit();
