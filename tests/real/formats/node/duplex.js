// Sends each v3 record only after the receipt of the one before: duplex.js URL RECORD...
const http = require("node:http");
const readline = require("node:readline");

const [url, ...records] = process.argv.slice(2);
const request = http.request(url, { method: "POST", headers: { "Content-Type": "application/json" } });
const sendNext = () => (records.length ? request.write(records.shift()) : request.end());

request.on("response", (response) =>
  readline.createInterface({ input: response }).on("line", (receipt) => {
    console.log(receipt);
    sendNext();
  }),
);
sendNext();
