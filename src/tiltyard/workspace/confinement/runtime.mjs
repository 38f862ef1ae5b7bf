// Runs one command under sandbox-runtime, as the plan in the file named by the first argument says.
// The `srt` command cannot leave the network open, and exits 0 when its command is ended by SIGTERM.
import { spawn } from "node:child_process";
import { readFileSync, writeSync } from "node:fs";
import { constants } from "node:os";
import { dirname } from "node:path";

const NOT_CONFINED = 125;
const plan = JSON.parse(readFileSync(process.argv[2], "utf8"));
const refused = new Set();

async function refuse({ host, port }) {
  const place = `${host}:${port}`;
  if (!refused.has(place)) writeSync(2, `[${place} is not in sandbox.hosts]\n`);
  refused.add(place);
  return false;
}

// On Linux each denied folder, and /dev, is a writable tmpfs that may take half of the memory.
function amended(command) {
  if (!plan.lastMounts) return command;
  return command
    .replaceAll(" --tmpfs ", () => (plan.tmpfsBytes ? ` --size ${plan.tmpfsBytes} --tmpfs ` : " --tmpfs "))
    .replace(" --dev /dev ", () => ` --dev /dev ${plan.lastMounts} `);
}

try {
  // It covers dotfiles under its working folder with stubs, which a project's tests would see.
  process.chdir(dirname(process.argv[2]));
  const { SandboxManager } = await import(plan.library);
  await SandboxManager.initialize(plan.config, refuse);
  const command = amended(await SandboxManager.wrapWithSandbox(plan.command, plan.shell));
  const env = { ...process.env, TILTYARD_PROXY_TOKEN: SandboxManager.getProxyAuthToken() };
  spawn(`exec ${command}`, { shell: true, stdio: "inherit", env }).on("exit", (code, signal) =>
    process.exit(code ?? 128 + constants.signals[signal]),
  );
} catch (error) {
  writeSync(2, `sandbox-runtime: ${error.message}\n`);
  process.exit(NOT_CONFINED);
}
