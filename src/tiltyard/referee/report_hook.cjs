// Preloaded into every Node process of a gate, so that vitest and jest write a per-test report
// however they are started: directly, through a package script, or once for each package of a workspace.
const fs = require("node:fs");

const folder = process.env.TILTYARD_REPORTS;
const script = process.argv[1];
if (folder && script && require("node:worker_threads").isMainThread && fs.existsSync(script)) {
  const program = fs.realpathSync(script);
  const report = `${folder}/${process.pid}-${Date.now()}.json`;
  const given = (option) => process.argv.some((argument) => argument.startsWith(option));
  if (/\/vitest\/vitest\.mjs$/.test(program) && !given("--outputFile")) {
    if (!given("--reporter")) process.argv.push("--reporter=default");
    process.argv.push("--reporter=json", `--outputFile.json=${report}`);
  } else if (/\/jest(-cli)?\/bin\/jest\.js$/.test(program) && !given("--outputFile")) {
    process.argv.splice(2, 0, "--json", `--outputFile=${report}`);
  }
}
