// Polls /status and draws it. A router's has one status for each of its servers.

import { chatWith } from "./chat.js";
import { ask, byId, element, keepKey } from "./page.js";

const PERIOD_MS = 1000;
const SAMPLES = 60;
const WINDOW = 5; // samples that a rate is taken over
const COUNTERS = ["prompt_tokens", "generated_tokens", "first_tokens", "first_token_seconds", "later_token_seconds"];
const COLOURS = ["#2b7bb9", "#35a77c", "#e0a030", "#9268c4", "#d5629a", "#6bb9cf", "#8795a1"];

const sum = (items, value = (item) => item) => items.reduce((total, item) => total + value(item), 0);
const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });
const groupsOf = (servers) => servers.flatMap(({ status }) => status?.groups ?? []);
const totalOf = (servers, key) => sum(groupsOf(servers), (group) => group[key]);
// A prefill server counts the same requests again.
const answering = (servers) => servers.filter(({ role }) => role !== "prefill");
const nameOf = ({ role }, index) => (role ? `${index + 1}: ${role}` : "Server");

function bytes(count) {
  let power = 0;
  while (power < 4 && count / 1024 ** power >= 1023.995) ++power;
  return `${(count / 1024 ** power).toFixed(power ? 2 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// `recent` has what the counters gained lately, and in how many seconds. A tile shows a dash for NaN.
const tiles = [
  ["Output tokens a second", "", (recent) => recent.generated_tokens / recent.seconds],
  ["Prompt tokens a second", "", (recent) => recent.prompt_tokens / recent.seconds],
  ["Mean time to first token", " ms", (recent) => (1000 * recent.first_token_seconds) / recent.first_tokens],
  ["Mean gap between tokens", " ms", (recent) => (1000 * recent.later_token_seconds) / (recent.generated_tokens - recent.first_tokens)],
  ["Requests in progress", "", (_, servers) => totalOf(answering(servers), "running") + totalOf(answering(servers), "waiting")],
  ["KV cache in use", "%", (_, servers) => (100 * totalOf(servers, "kv_used_tokens")) / totalOf(servers, "kv_tokens")],
].map(([label, unit, measure]) => {
  const [output, canvas] = [element("output", ""), Object.assign(element("canvas", ""), { width: 400, height: 80 })];
  output.ariaLabel = label;
  output.ariaLive = "off";
  byId("tiles").append(element("div", "card", element("div", "quiet", label), output, canvas));
  return { unit, measure, output, canvas, values: [] };
});

let servers = [];
let lastTime = 0;
let gains = [];

function drawLine(canvas, values) {
  const pen = canvas.getContext("2d");
  const top = Math.max(...values.filter(Number.isFinite), 1e-9);
  pen.reset();
  Object.assign(pen, { strokeStyle: getComputedStyle(canvas).color, lineWidth: 3, lineCap: "round", lineJoin: "round" });
  values.forEach((value, i) => {
    const place = [(canvas.width * (SAMPLES - values.length + i)) / SAMPLES, (canvas.height - 6) * (1 - value / top) + 3];
    if (!Number.isFinite(values[i - 1])) pen.moveTo(...place);
    pen.lineTo(...place);
  });
  pen.stroke();
}

// Totals compare only while the same servers answer, and none has started again.
function takeSample(now) {
  const time = performance.now();
  const gain = Object.fromEntries(COUNTERS.map((key) => [key, totalOf(answering(now), key) - totalOf(answering(servers), key)]));
  const presence = (list) => list.map(({ role, status }) => [role, !status]).join();
  const comparable = presence(now) === presence(servers) && Object.values(gain).every((value) => value >= 0);
  gains = comparable ? [...gains, { ...gain, seconds: (time - lastTime) / 1000 }].slice(-WINDOW) : [];
  [servers, lastTime] = [now, time];

  const recent = Object.fromEntries([...COUNTERS, "seconds"].map((key) => [key, sum(gains, (each) => each[key])]));
  for (const tile of tiles) {
    const value = tile.measure(recent, servers);
    tile.values = [...tile.values, value].slice(-SAMPLES);
    tile.output.textContent = Number.isFinite(value) ? number(value) + tile.unit : "–";
    drawLine(tile.canvas, tile.values);
  }
}

function rankBox({ node, group, state, expert_rows: rows }, rank, { groups, ranks }) {
  const own = groups[group];
  const allRows = sum(ranks, (each) => each.expert_rows);
  const facts = [
    `node ${node}, ${own ? `group ${group}` : "experts only"}`,
    own && `${own.running} running, KV ${number((100 * own.kv_used_tokens) / own.kv_tokens)}%`,
    allRows > 0 && `${number((100 * rows) / allRows)}% of expert rows`,
  ];
  return element("div", `rank ${state}`, `Rank ${rank}: ${state}`, ...facts.filter(Boolean).map((fact) => element("div", "quiet", fact)));
}

function showRanks() {
  const blocks = servers.flatMap((server, index) => {
    const { role, state, status } = server;
    return [
      role && element("p", state === "up" ? "" : "bad", `Server ${nameOf(server, index)}, ${state}`),
      status?.failure && element("p", "bad", status.failure),
      status && element("div", "ranks", ...status.ranks.map((rank, i) => rankBox(rank, i, status))),
    ];
  });
  byId("ranks").replaceChildren(...blocks.filter(Boolean));
}

function showMemory(memory) {
  const parts = memory?.parts ?? [];
  const total = sum(parts, (part) => part.bytes);
  const swatch = (index, width = "") => {
    const made = element("span", "");
    Object.assign(made.style, { background: COLOURS[index], width });
    return made;
  };
  byId("memory-bar").replaceChildren(...parts.map((part, i) => swatch(i, `${(100 * part.bytes) / total}%`)));
  byId("memory").replaceChildren(...parts.map((part, i) => element("li", "", swatch(i), `${part.name} ${bytes(part.bytes)}`)));
  if (memory) byId("memory").append(element("li", "quiet", `In all ${bytes(total)}; ${bytes(memory.allowed_bytes)} allowed, of ${bytes(memory.device_bytes)}`));
}

const chosen = () => servers[byId("chosen").selectedIndex]?.status;

function showExperts(experts) {
  const canvas = byId("heat");
  canvas.hidden = !experts;
  byId("heat-note").textContent = experts
    ? "Picks since start-up, with a row for each layer and a column for each expert. From pale for none to dark for " +
      `three times the layer's mean. The ranks' mean load is ${number(100 * experts.balancedness)}% of the busiest's.`
    : "This server does not count its experts' load.";
  if (!experts) return;
  [canvas.width, canvas.height] = [experts.picks[0].length, experts.picks.length];
  canvas.style.height = `${Math.min(20 * canvas.height, 300)}px`;
  const pen = canvas.getContext("2d");
  experts.picks.forEach((row, layer) => {
    const darkest = (3 * sum(row)) / row.length || 1;
    row.forEach((count, expert) => {
      pen.fillStyle = `hsl(207 70% ${94 - 76 * Math.min(count / darkest, 1)}%)`;
      pen.fillRect(expert, layer, 1, 1);
    });
  });
}

function showChosen() {
  const menu = byId("chosen");
  const names = servers.map(nameOf);
  if (names.join() !== [...menu.options].map((option) => option.text).join()) menu.replaceChildren(...names.map((name) => new Option(name)));
  menu.hidden = names.length < 2;
  byId("summary").textContent = chosen()?.summary ?? "This server gives no status.";
  showMemory(chosen()?.memory);
  showExperts(chosen()?.experts);
}

function showState(text, good) {
  Object.assign(byId("state"), { textContent: text, className: good ? "good" : "bad" });
}

function show(report) {
  takeSample(report.servers ?? [{ state: "up", status: report }]);
  showRanks();
  showChosen();
  const well = servers.filter(({ state, status }) => state === "up" && !status?.failure).length;
  if (report.servers) showState(`${well} of ${servers.length} servers up`, well > 0 && well === servers.length);
  else showState(well ? "Serving" : "The engine has failed", well);
  const status = answering(servers).find((server) => server.status)?.status;
  if (!status) return;
  byId("model").textContent = status.model;
  chatWith(status);
}

async function poll() {
  try {
    const report = await (await ask("status", { signal: AbortSignal.timeout(5 * PERIOD_MS) })).json();
    byId("login").hidden = true;
    document.querySelector("main").hidden = false;
    show(report);
  } catch (error) {
    const needsKey = error.status === 401;
    byId("login").hidden = !needsKey;
    showState(needsKey ? "The API key is missing or wrong" : error.status ? error.message : "No answer from the server", false);
    takeSample([]);
    showRanks();
  }
  setTimeout(poll, PERIOD_MS);
}

byId("chosen").addEventListener("change", showChosen);
byId("heat").addEventListener("pointermove", ({ offsetX, offsetY, target }) => {
  const experts = chosen()?.experts;
  const layer = Math.floor((offsetY / target.clientHeight) * target.height);
  const expert = Math.floor((offsetX / target.clientWidth) * target.width);
  const count = experts?.picks[layer]?.[expert];
  if (count !== undefined) byId("heat-cell").textContent = `Layer ${experts.first_layer + layer}, expert ${expert}: ${number(count)} picks`;
});
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  keepKey(byId("key").value);
  byId("key").value = "";
});
poll();
