// Uses Confluent's REST Proxy client, and prints what it saw: rest-client.js URL TOPIC
const { promisify } = require("node:util");
const KafkaRest = require("kafka-rest");

const call = (target, method, ...rest) => promisify(target[method]).call(target, ...rest);

async function main(url, name) {
  const client = new KafkaRest({ url });
  const topic = client.topic(name);
  const first = await call(topic, "produce", [
    { key: "k", value: "one", partition: 1 },
    { key: "k", value: "東京", partition: 1 },
  ]);
  const second = await call(topic.partition(1), "produce", "three");
  return {
    brokers: (await call(client.brokers, "list")).length,
    listed: (await call(client.topics, "list")).some((listed) => listed.name === name),
    partitions: (await call(topic.partitions, "list")).length,
    offsets: [...first.offsets, ...second.offsets].map((result) => result.offset),
    typo: await call(client.topic(`${name}-typo`), "produce", "lost").catch((error) => error.status),
  };
}

main(...process.argv.slice(2)).then((seen) => console.log(JSON.stringify(seen)));
