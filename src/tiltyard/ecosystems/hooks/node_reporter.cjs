// A reporter for `node --test` that writes each test's outcome for Tiltyard, and prints nothing.
const fs = require("node:fs");
const path = require("node:path");

const folder = process.env.TILTYARD_REPORTS;
const report = `${folder}/node.${process.pid}-${Date.now()}.jsonl`;

module.exports = async function* (events) {
  const write = (...fields) => folder && fs.appendFileSync(report, JSON.stringify(fields) + "\n");
  const titles = [];
  if (folder) fs.appendFileSync(report, "");
  for await (const { type, data } of events) {
    if (type === "test:start") titles.splice(data.nesting, Infinity, data.name);
    if (type !== "test:pass" && type !== "test:fail") continue;
    const file = (data.file ?? "").replace("file://", "");
    const error = data.details?.error;
    const message = String(error?.cause?.message ?? error?.message ?? "");
    const failed = type === "test:fail" && error?.failureType !== "subtestsFailed";
    if (data.nesting === 0 && path.resolve(data.name) === file) {
      // A file stands for itself if it crashed, or if it ended without reporting any test.
      write(file, failed ? "unloadable" : "passed", message, file);
    } else if (failed || data.details?.type !== "suite") {
      const outcome = data.skip || data.todo ? "skipped" : failed ? "failed" : "passed";
      write(`${file}::${[...titles.slice(0, data.nesting), data.name].join(" ")}`, outcome, message, file);
    }
  }
};
