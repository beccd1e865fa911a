// The Kafka broker and the S3 server that scripts/services runs, and topics and folders of a test's own on them.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomUUID } from "node:crypto";
import { connect } from "node:net";
import process from "node:process";

import { Job } from "./job.js";

const CREATE_TOPICS = { api: 19, version: 4 };
const CREATE_TIMEOUT_MS = 60_000;

function variable(name) {
  assert.ok(process.env[name], `${name} is not set. Run scripts/test-dashboard, which starts the services.`);
  return process.env[name];
}

function loopbackPort(name) {
  const port = variable(name).match(/^(?:http:\/\/)?127\.0\.0\.1:(\d+)$/)?.[1];
  assert.ok(port, `${name} is not on loopback. Run scripts/test-dashboard, which starts the services.`);
  return Number(port);
}

export const BROKER_PORT = loopbackPort("KAFKA_BROKERS");
export const BROKERS = variable("KAFKA_BROKERS");
export const STORE_PORT = loopbackPort("AWS_ENDPOINT_URL");
// Without keys, a job would ask a cloud's metadata service for some.
for (const name of ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]) variable(name);

export const newFolder = () => `s3://tidemill/dashboard-${randomUUID()}`;

function integer(length, value) {
  const bytes = Buffer.alloc(length);
  bytes.writeIntBE(value, 0, length);
  return bytes;
}

const string = (text) => [integer(2, text.length), Buffer.from(text)];

/** Returns its name. A topic that a sink creates has one partition, so this sends Kafka's own request. */
export async function newTopic(partitions) {
  const name = `dashboard-${randomUUID()}`;
  const header = [integer(2, CREATE_TOPICS.api), integer(2, CREATE_TOPICS.version), integer(4, 0), string("test")];
  // One replica, with no assignments and no settings.
  const topic = [string(name), integer(4, partitions), integer(2, 1), integer(4, 0), integer(4, 0)];
  const request = Buffer.concat([header, integer(4, 1), topic, integer(4, CREATE_TIMEOUT_MS), integer(1, 0)].flat(2));
  const socket = connect(BROKER_PORT, "127.0.0.1");
  socket.write(Buffer.concat([integer(4, request.length), request]));
  let answer = Buffer.alloc(0);
  for await (const chunk of socket) {
    answer = Buffer.concat([answer, chunk]);
    if (answer.length >= 4 && answer.length >= 4 + answer.readInt32BE(0)) break;
  }
  assert.equal(answer.readInt16BE(answer.indexOf(name) + name.length), 0, "Kafka's error code");
  return name;
}

/** Writes `count` records to the topic, with no transaction, whose marker would count as lag. */
export async function produce(topic, count) {
  const job = new Job({
    "pipeline.toml": `
      name = "producer"
      sources.in.path = "in.jsonl"
      [sinks.out]
      inputs = ["in"]
      kafka = { brokers = "${BROKERS}", topic = "${topic}" }
      delivery = "at-least-once"`,
  });
  try {
    job.append(
      "in.jsonl",
      Array.from({ length: count }, (_, n) => ({ k: `key-${n % 50}` })),
    );
    await job.command("run");
  } finally {
    await job.remove();
  }
}
