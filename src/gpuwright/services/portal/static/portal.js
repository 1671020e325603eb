// The pages work without this script. It keeps them up to date, follows a log, and asks before a loss.
"use strict";

const REFRESH_MS = 4000;
const MOST_LOG_CHARACTERS = 500_000;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function replace(part, fresh) {
  if (part.innerHTML === fresh.innerHTML || part.querySelector("[aria-busy]")) return;
  if (getSelection().toString() && part.contains(getSelection().anchorNode)) return;
  const controls = () => [...part.querySelectorAll("a, button")];
  const focused = controls().indexOf(document.activeElement);
  part.replaceChildren(...fresh.childNodes);
  controls()[focused]?.focus({ preventScroll: true });
}

async function keepLive() {
  const offline = document.getElementById("offline");
  for (;;) {
    await pause(REFRESH_MS);
    if (document.hidden) continue;
    try {
      const answer = await fetch(location.href);
      // The person was signed out, or what the page showed is gone.
      if (answer.redirected || answer.status === 404) return location.assign(location.href);
      const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
      for (const part of document.querySelectorAll("[data-live]")) {
        replace(part, fresh.getElementById(part.id) ?? part);
      }
      offline.hidden = answer.ok;
    } catch {
      offline.hidden = false;
    }
  }
}

// As on a terminal, a carriage return starts its line again. Colour codes are dropped.
const asShown = (text) => text.replace(/\x1b\[[\d;?]*[A-Za-z]/g, "").replace(/[^\r\n]*\r(?=[^\n])/g, "");

async function followLog(view) {
  const decoder = new TextDecoder();
  let [offset, text] = [0, ""];
  for (;;) {
    try {
      const part = await (await fetch(`${view.dataset.log}?wait&offset=${offset}`)).json();
      const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 40;
      const bytes = Uint8Array.from(atob(part.data), (character) => character.charCodeAt(0));
      const lineStart = text.lastIndexOf("\n") + 1;
      const added = (text.slice(lineStart) + decoder.decode(bytes, { stream: true })).split("\n");
      text = text.slice(0, lineStart) + added.map((line) => asShown(`${line.slice(-10_000)}\n`)).join("").slice(0, -1);
      text = text.slice(-MOST_LOG_CHARACTERS);
      offset = part.offset;
      if (bytes.length) view.textContent = text;
      if (atEnd) view.scrollTop = view.scrollHeight;
      if (part.end) return;
      if (bytes.length < 100_000) await pause(500);
    } catch {
      await pause(REFRESH_MS);
    }
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.hasAttribute("aria-busy") || (form.dataset.ask && !confirm(form.dataset.ask))) event.preventDefault();
  else form.setAttribute("aria-busy", "true");
});

// The browser's Back button can bring a page back with its form still busy.
addEventListener("pageshow", () => {
  for (const form of document.forms) form.removeAttribute("aria-busy");
});

for (const block of document.querySelectorAll("[data-copy]")) {
  const text = block.textContent;
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Copy" });
  button.onclick = () => navigator.clipboard.writeText(text).then(() => (button.textContent = "Copied"));
  block.append(button);
}

// A page that shows a form's error is the answer to a POST, and cannot be asked for again.
if (document.querySelector("[data-live]:not(#stale)") && !document.querySelector("[role=alert]")) keepLive();
document.querySelectorAll("[data-log]").forEach(followLog);
