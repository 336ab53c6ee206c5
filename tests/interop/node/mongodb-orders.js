// Stores five orders. `flawed` makes a new id for each attempt, `repaired` makes one for each order, and
// `transaction` leaves the retries to the driver.
import { MongoClient, ObjectId } from "mongodb";
import { retry } from "./retry.js";

const DUPLICATE_KEY = 11000;
const client = new MongoClient(`mongodb://shop:secret@${process.env.BROWNOUT_PROXY_UP}`);
const orders = client.db("shop").collection("orders");

const programs = {
  flawed: (reference) => retry(() => orders.insertOne({ reference, placedAt: new Date() })),
  repaired(reference) {
    const _id = new ObjectId();
    const ignoreDuplicate = (error) => (error.code === DUPLICATE_KEY ? null : Promise.reject(error));
    return retry(() => orders.insertOne({ _id, reference }).catch(ignoreDuplicate));
  },
  transaction: (reference) =>
    client.withSession((session) =>
      session.withTransaction(async () => {
        await orders.insertOne({ reference, quantity: 1 }, { session });
        await orders.updateOne({ reference }, { $inc: { quantity: 1 } }, { session });
      }),
    ),
};

for (let number = 1001; number <= 1005; number++) {
  await programs[process.argv[2]](`ord-${number}`);
}
await client.close();
// After a failed retry, the driver leaves a timer of 30 seconds running.
process.exit();
