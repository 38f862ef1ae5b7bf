// Preloaded into every Node process of a gate, so that jest, vitest and mocha report each test
// however they are started: directly, through a package script, or once for each package of a workspace.
const fs = require("node:fs");

const { TILTYARD_REPORTS: folder, TILTYARD_NODE_SHIM: shim } = process.env;
const script = process.argv[1];

function newReport(kind, ending) {
  // A runner that the tests themselves start is part of a test, and reports nothing.
  delete process.env.TILTYARD_REPORTS;
  return `${folder}/${kind}.${process.pid}-${Date.now()}.${ending}`;
}

// The report that the project asked for is written as usual, and copied.
function alsoCopy(report) {
  const at = process.argv.findIndex((argument) => /^--outputFile(\.json)?(=|$)/.test(argument));
  if (at < 0) return false;
  const own = process.argv[at].split("=")[1] ?? process.argv[at + 1];
  process.on("exit", () => fs.existsSync(own) && fs.copyFileSync(own, report));
  return true;
}

function watchVitest() {
  const report = newReport("jest", "json");
  if (alsoCopy(report)) return;
  if (!process.argv.some((argument) => argument.startsWith("--reporter"))) process.argv.push("--reporter=default");
  process.argv.push("--reporter=json", `--outputFile.json=${report}`);
}

function watchJest() {
  const report = newReport("jest", "json");
  if (!alsoCopy(report)) process.argv.splice(2, 0, "--json", `--outputFile=${report}`);
  // Its own is in the temporary folder, which is either new each time or shared by every attempt.
  const cache = process.env.TILTYARD_JEST_CACHE;
  if (cache && !process.argv.some((argument) => /^--cache-?Directory/i.test(argument))) {
    process.argv.splice(2, 0, `--cacheDirectory=${cache}`);
  }
}

function watchMocha(root) {
  const report = `${folder}/node.${process.pid}-${Date.now()}.jsonl`;
  const write = (...fields) => fs.appendFileSync(report, JSON.stringify(fields) + "\n");
  const outcomes = { pass: "passed", fail: "failed", pending: "skipped" };
  const { prototype } = require(root).Runner;
  const { emit, run } = prototype;
  let outermost;
  prototype.run = function (...rest) {
    if (!outermost) {
      outermost = this;
      delete process.env.TILTYARD_REPORTS;
      fs.appendFileSync(report, "");
      this.suite.bail(false);
      this.suite.eachTest((test) => test.parent.bail(false));
    }
    return run.apply(this, rest);
  };
  prototype.emit = function (event, test, error, ...rest) {
    // A run in parallel has a class of its own, with another `run`.
    if (event === "start") outermost ??= this;
    if (this === outermost && Object.hasOwn(outcomes, event)) {
      const file = test.file ?? test.parent?.file ?? "";
      if (test.type === "hook") write(file || "(build)", "unloadable", String(error?.message ?? ""), file);
      else write(`${file}::${test.fullTitle()}`, outcomes[event], String(error?.message ?? ""), file);
    }
    return emit.call(this, event, test, error, ...rest);
  };
  process.on("exit", (code) => {
    const hasHandedOver = fs.readdirSync(folder).some((name) => name.startsWith("node."));
    if (!outermost && code && !hasHandedOver) write("(build)", "unloadable");
  });
}

// The shim takes itself off the PATH, and a package script may yet start `node --test`.
if (shim && !process.env.PATH.includes(shim)) process.env.PATH = `${shim}:${process.env.PATH}`;

if (folder && script && require("node:worker_threads").isMainThread && fs.existsSync(script)) {
  const program = fs.realpathSync(script);
  const mocha = program.match(/^(.*\/mocha)\/(bin\/_?mocha(\.c?js)?|lib\/cli\/cli\.c?js)$/);
  if (/\/vitest\/vitest\.mjs$/.test(program)) watchVitest();
  else if (/\/jest(-cli)?\/bin\/jest\.js$|\/react-scripts\/scripts\/test\.js$/.test(program)) watchJest();
  else if (mocha) watchMocha(mocha[1]);
}
