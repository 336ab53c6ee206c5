// Does what each line of stdin says with toxiproxy-node-client, and prints what came of it.

import { createInterface } from "node:readline";
import { Toxiproxy } from "toxiproxy-node-client";

const server = new Toxiproxy(process.argv[2]);
let proxy, toxic;

const steps = {
  async create(body) {
    await server.populate([]);
    proxy = (await server.populate([body]))[body.name];
    return proxy.listen;
  },
  async add(body) {
    toxic = await proxy.addToxic(body);
  },
  async change(attributes) {
    toxic = await toxic.update({ attributes });
  },
  remove: () => toxic.remove(),
  async enable(enabled) {
    await proxy.update({ enabled, listen: proxy.listen, upstream: proxy.upstream });
  },
  reset: () => server.reset(),
  async destroy() {
    await proxy.remove();
    return Object.keys(await server.getAll());
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [step, argument] = JSON.parse(line);
  console.log(JSON.stringify((await steps[step](argument)) ?? null));
}
