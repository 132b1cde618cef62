// What the page's two halves share. Text from anywhere reaches the page only as text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// The key lasts as long as the tab. A header holds bytes, so it is kept as those of its UTF-8.
export function keepKey(key) {
  sessionStorage.setItem("key", String.fromCharCode(...new TextEncoder().encode(key.trim())));
}

// Paths are relative, so that the page also works under a proxy's prefix. Throws the server's own message.
export async function ask(path, options) {
  const key = sessionStorage.getItem("key");
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw Object.assign(new Error(body?.error?.message ?? `status ${response.status}`), { status: response.status });
}
