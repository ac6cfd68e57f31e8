// Keeps the overview current. Only what has changed is replaced, and the keyboard's place is kept.
const REFRESH_MS = 3000;

async function refresh() {
  const reply = await fetch("/");
  if (!reply.ok) throw new Error(reply.statusText);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const part of fresh.querySelectorAll("main [id]")) {
    const shown = document.getElementById(part.id);
    if (shown.isEqualNode(part)) continue;
    const focused = shown.contains(document.activeElement) && document.activeElement.getAttribute("href");
    shown.replaceWith(part);
    [...part.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
  }
}

async function keepCurrent() {
  const status = document.getElementById("connection");
  if (!document.hidden) {
    const text = await refresh().then(() => "Times are UTC", () => "Out of date: the server does not answer");
    if (status.textContent !== text) status.textContent = text;
  }
  setTimeout(keepCurrent, REFRESH_MS);
}

setTimeout(keepCurrent, REFRESH_MS);
