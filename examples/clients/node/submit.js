// Submits a job over NATS and follows it to its end.
//
//   eval "$(berth env)"
//   cd examples/clients/node && npm install && node submit.js
import { connect } from "@nats-io/transport-node";
import { CloudEvent } from "cloudevents";

/** @typedef {{id: string, state?: string, reason?: {code: string, message: string}}} Data */

const { NATS_URL = "", NATS_USER, NATS_PASSWORD, NATS_CA, BERTH_TEAM, BERTH_USER } = process.env;
const nats = await connect({
  servers: NATS_URL.split(","),
  user: NATS_USER,
  pass: NATS_PASSWORD,
  tls: NATS_CA ? { caFile: NATS_CA } : undefined,
});

/** @type {(message: import("@nats-io/transport-node").Msg) => CloudEvent<Data>} */
const eventOf = (message) => new CloudEvent(message.json());

// Subscribe first, since the job may end before its verdict has been read.
const facts = nats.subscribe(`berth.event.${BERTH_TEAM}.job.*`);

const request = new CloudEvent({
  type: "berth.job.submit.v1",
  source: "examples/node",
  data: { name: "hello-node", command: 'echo "hello from $BERTH_GPU_IDS"', resources: { gpu: 1 } },
});
const verdict = eventOf(await nats.request(`berth.request.${BERTH_TEAM}.${BERTH_USER}`, request.toString(), { timeout: 10_000 }));
if (verdict.type !== "berth.job.accepted.v1") {
  throw new Error(`refused: ${verdict.data?.reason?.message}`);
}

for await (const message of facts) {
  const fact = eventOf(message);
  if (fact.subject !== verdict.data?.id) continue;
  console.log(fact.type);
  if (fact.type === "berth.job.finished.v1") {
    console.log("job", fact.subject, fact.data?.state);
    process.exitCode = fact.data?.state === "succeeded" ? 0 : 1;
    break;
  }
}
await nats.close();
