// A proxy on loopback between a job and a broker or a store, which a test can cut.

import { Buffer } from "node:buffer";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream/promises";

import { until } from "./until.js";

const FETCH_API = 1;

export class FaultProxy {
  /** While this is set, a job learns where a topic ends but gets none of its records. */
  holdsFetches = false;
  #listener = createServer({ noDelay: true }, (client) => this.#link(client));
  #sockets = new Set();
  #isCut = false;
  #serverPort;
  #protocol;

  /** Lasts until the test ends. `protocol` is "kafka" or "http". */
  static async start(context, protocol, serverPort) {
    const proxy = new FaultProxy();
    proxy.#protocol = protocol;
    proxy.#serverPort = serverPort;
    await once(proxy.#listener.listen(0, "127.0.0.1"), "listening");
    context.after(() => proxy.#close());
    return proxy;
  }

  get address() {
    return `127.0.0.1:${this.#listener.address().port}`;
  }

  /** Closes all open connections, and each new one as it is made. */
  cut() {
    this.#isCut = true;
    for (const socket of this.#sockets) socket.destroy();
  }

  fix() {
    this.#isCut = false;
  }

  #close() {
    this.holdsFetches = false;
    this.cut();
    this.#listener.close();
  }

  async #link(client) {
    if (this.#isCut) return client.destroy();
    const server = connect({ host: "127.0.0.1", port: this.#serverPort, noDelay: true });
    const isKafka = this.#protocol === "kafka";
    const ports = [this.#serverPort, client.localPort];
    const requestSteps = isKafka ? [frames, (requests) => this.#gated(requests)] : [];
    const answerSteps = isKafka ? [frames, (answers) => readdressed(answers, ...ports)] : [];
    this.#sockets.add(client).add(server);
    // A broken connection is what the tests are for.
    await Promise.race([pipeline(client, ...requestSteps, server), pipeline(server, ...answerSteps, client)]).catch(
      () => {},
    );
    for (const socket of [client, server]) this.#sockets.delete(socket.destroy());
  }

  async *#gated(requests) {
    for await (const request of requests) {
      if (request.readInt16BE(4) === FETCH_API) await until("fetches to be let through", () => !this.holdsFetches);
      yield request;
    }
  }
}

/** Kafka's requests or answers, each with the length that precedes it. */
async function* frames(chunks) {
  let bytes = Buffer.alloc(0);
  for await (const chunk of chunks) {
    bytes = Buffer.concat([bytes, chunk]);
    while (bytes.length >= 4 && bytes.length >= 4 + bytes.readInt32BE(0)) {
      const length = 4 + bytes.readInt32BE(0);
      yield bytes.subarray(0, length);
      bytes = bytes.subarray(length);
    }
  }
}

/** A broker tells clients its own address, with which they would bypass the proxy. */
async function* readdressed(answers, brokerPort, proxyPort) {
  const written = (port) => Buffer.concat([Buffer.from("127.0.0.1"), Buffer.from([0, 0, port >> 8, port & 255])]);
  const [broker, proxy] = [brokerPort, proxyPort].map(written);
  for await (const answer of answers) {
    for (let at = answer.indexOf(broker); at >= 0; at = answer.indexOf(broker)) proxy.copy(answer, at);
    yield answer;
  }
}
