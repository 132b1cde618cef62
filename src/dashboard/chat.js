import { ask, byId, element } from "./page.js";

let server = null; // the latest status of one that answers
let history = [];
let underWay = null;

export function chatWith(status) {
  server = status;
  const mute = status.input === "tokens";
  byId("prompt").disabled = byId("send").disabled = mute;
  if (mute) byId("prompt").placeholder = "This server has no tokenizer";
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the answer was cut off");
    const lines = (pending + value).split("\n");
    pending = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

function request(messages, signal) {
  const chats = server?.input !== "text";
  const input = chats ? { messages } : { prompt: messages.at(-1).content, max_tokens: 128 };
  const body = JSON.stringify({ ...input, model: server?.model, stream: true, stream_options: { include_usage: true } });
  return ask(chats ? "v1/chat/completions" : "v1/completions", { method: "POST", body, signal });
}

async function send(content) {
  const [reasoning, text, note] = [element("div", "quiet"), element("div", "text"), element("div", "quiet")];
  const log = byId("messages");
  log.append(element("div", "message user", content), element("div", "message assistant", reasoning, text, note));
  log.scrollTop = log.scrollHeight;
  const [earlier, question, start] = [history, { role: "user", content }, performance.now()];
  let ending = null;
  try {
    for await (const { choices, usage } of eventsOf(await request([...earlier, question], underWay.signal))) {
      const following = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
      const [choice] = choices;
      reasoning.append(choice?.delta?.reasoning_content ?? "");
      text.append(choice?.delta?.content ?? choice?.text ?? "");
      ending ??= choice?.finish_reason;
      if (usage) {
        const cut = ending === "stop" ? "" : `; ended by ${ending}`;
        note.textContent = `${usage.completion_tokens} tokens in ${((performance.now() - start) / 1000).toFixed(2)} s${cut}`;
      }
      if (following) log.scrollTop = log.scrollHeight;
    }
  } catch (error) {
    const stopped = error.name === "AbortError";
    note.textContent = stopped ? "Stopped" : error.message;
    note.className = stopped ? "quiet" : "bad";
  }
  if (text.textContent) earlier.push(question, { role: "assistant", content: text.textContent });
}

byId("ask").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (underWay) return underWay.abort();
  const content = byId("prompt").value;
  if (!content.trim()) return;
  byId("prompt").value = "";
  byId("send").textContent = "Stop";
  underWay = new AbortController();
  await send(content);
  underWay = null;
  byId("send").textContent = "Send";
});

byId("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!underWay) byId("ask").requestSubmit();
});

byId("clear").addEventListener("click", () => {
  underWay?.abort();
  history = [];
  byId("messages").replaceChildren();
});
