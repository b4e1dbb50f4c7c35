// Uses ioredis as applications do, and prints what it returns.
//
// usage: tour.js PORT PROTOCOL

const { once } = require("node:events");
const Redis = require("ioredis");

const [port, protocol] = process.argv.slice(2).map(Number);
const connect = (options) =>
  new Redis({ host: "127.0.0.1", port, protocol, db: 2, username: "app", password: "secret", ...options });
const show = (...values) =>
  console.log(JSON.stringify(values, (_, value) => (value instanceof Error ? value.message : value)));

async function tour() {
  const client = connect({ enableAutoPipelining: true });
  const rival = connect({ connectionName: "rival" });
  show(await client.hset("ad:plain", { a: 1, b: "é\r\n" }), await client.hincrbyfloat("ad:plain", "a", 0.5));
  show(await client.hgetall("ad:plain"), await client.get("missing"), await rival.client("GETNAME"));
  show(await Promise.all(Array.from({ length: 500 }, () => client.hincrby("ad:pipelined", "n", 1))));
  show(await client.multi().hset("ad:queued", "a", 1).set("ad:text", "x").hset("ad:text", "a", 1).exec());

  for (const isDisturbed of [true, false]) {
    await client.watch("ad:watched");
    if (isDisturbed) await rival.hset("ad:watched", "a", "rival");
    show(await client.multi().hset("ad:watched", "a", "mine").exec());
  }

  client.defineCommand("pair", { numberOfKeys: 1, lua: "return {KEYS[1], ARGV[1]}" });
  show(await client.pair("k", 7));
  show(await Promise.all([client.blpop("jobs", 0), rival.rpush("jobs", "one")]));

  show(await client.subscribe("news"));
  show(await Promise.all([once(client, "message"), rival.publish("news", "goodbye")]));
  show(await client.quit(), await rival.quit());
}

tour();
