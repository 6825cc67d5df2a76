// The server renders every page. This script only fetches them with the local key, which it keeps for this tab.

const KEY = "inferock-local-key";
const REFRESH_MS = 1000;

// Counts navigations, so that a slow answer cannot replace a newer page.
let visit = 0;
let shown = addressOf(location);
// A row that is replaced between press and release would swallow the click.
let pressed = false;

function addressOf(url) {
  return url.pathname + url.search;
}

async function send(url, options = {}, key = sessionStorage.getItem(KEY)) {
  // No local key has other characters, and `fetch` fails on some as if the server were down.
  const headers = /^[!-~]+$/.test(key ?? "") ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(url, { ...options, headers }).catch(() => null);
  document.querySelector("#offline").hidden = response !== null;
  // A key that is being tried replaces this tab's only once the server has taken it.
  if (response?.status === 401) {
    if (key === sessionStorage.getItem(KEY)) sessionStorage.removeItem(KEY);
  } else if (response && response.status < 403) sessionStorage.setItem(KEY, key);
  return response;
}

async function parse(response) {
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return page.querySelector("main") ? page : null;
}

function askForKey(wasWrong) {
  document.querySelector("#sign-in").hidden = false;
  document.querySelector("#wrong-key").hidden = !wasWrong;
  Object.assign(document.querySelector("#carry-on"), { href: shown, hidden: !sessionStorage.getItem(KEY) });
  document.querySelector("#sign-in input").focus();
}

function show(page, response, remember) {
  visit += 1;
  const address = addressOf(new URL(response.url));
  if (remember && address !== addressOf(location)) history[remember](null, "", address);
  shown = addressOf(location);
  document.title = page.title;
  document.body.replaceWith(page.body);
  document.querySelector("main").focus({ preventScroll: true });
  scrollTo(0, 0);
  if (response.status === 401) askForKey(true);
}

async function go(url, { form, key, remember = "pushState" } = {}) {
  const mine = (visit += 1);
  document.body.ariaBusy = "true";
  const response = await send(url, form && { method: "POST", body: form }, key);
  const page = response && (await parse(response));
  document.body.ariaBusy = null;
  if (mine !== visit || !response) return;
  // The answer to a form has no address of its own, unless the server sent us on to one.
  if (page) show(page, response, form && !response.redirected ? null : remember);
  else document.querySelector("main").textContent = `The dashboard answered ${response.status}. Reload this page.`;
}

async function refresh() {
  const mine = visit;
  if (document.hidden || document.body.ariaBusy || !document.querySelector("[data-live]")) return;
  const response = await send(shown);
  const page = response && (await parse(response));
  if (!page || mine !== visit || pressed) return;
  if (response.redirected || !page.querySelector("[data-live]")) return show(page, response, "replaceState");
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const region = document.getElementById(fresh.id);
    if (region.innerHTML === fresh.innerHTML) continue;
    const focused = region.contains(document.activeElement) && document.activeElement.href;
    region.replaceChildren(...fresh.childNodes);
    [...region.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
  }
}

async function download(link) {
  const response = await send(link.href);
  if (!response) return;
  if (!response.ok) return go(link.href, { remember: null });
  const address = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href: address, download: link.download }).click();
  URL.revokeObjectURL(address);
}

function open() {
  // The link that `inferock serve` prints holds the key after a #, which a browser never sends.
  const linked = new URLSearchParams(location.hash.slice(1)).get("key");
  if (linked !== null) history.replaceState(null, "", addressOf(location));
  const key = linked ?? sessionStorage.getItem(KEY);
  if (key !== null) go(addressOf(location), { key, remember: "replaceState" });
  else if (document.querySelector("#sign-in")) askForKey(false);
}

async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  button.textContent = await navigator.clipboard.writeText(code.textContent).then(() => "Copied", () => "Selected");
}

document.addEventListener("click", (event) => {
  // The second half of a double click may land on the next page, whose button spends money.
  if (event.detail > 1 && event.target.closest("button")) return event.preventDefault();
  if (event.target.matches("[data-copy]")) return copy(event.target);
  const link = event.target.closest("a[href^='/']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.download) download(link);
  // In a chart, `href` is no string.
  else go(link.getAttribute("href"));
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  // A second click must not start a second run.
  if (document.body.ariaBusy) return;
  const form = new URLSearchParams(new FormData(event.target, event.submitter));
  if (event.target.id === "sign-in") go(shown, { key: form.get("key").trim(), remember: "replaceState" });
  else if (event.target.method === "post") go(event.target.action, { form });
  else go(`${event.target.action}?${new URLSearchParams([...form].filter(([, value]) => value))}`);
});

document.addEventListener("input", () => {
  // Hidden and not removed, so that the field does not move under the cursor.
  document.querySelector("[data-until-edited]")?.classList.add("outdated");
});
for (const name of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
  document.addEventListener(name, () => (pressed = name === "pointerdown"));
}

addEventListener("popstate", () => {
  if (addressOf(location) !== shown || location.hash.startsWith("#key=")) open();
});

open();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  await refresh().catch(console.error);
}
