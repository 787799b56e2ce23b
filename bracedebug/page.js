"use strict";

const byId = (id) => document.getElementById(id);
const pause = byId("pause");
const stale = byId("stale");
const search = byId("search");
pause.parentElement.hidden = false;

let title = document.title;
let searched = false; // The page does not show the latest search yet.

// A refresh would undo the selection of someone who is copying a key.
const held = () => pause.checked || !getSelection().isCollapsed;

// Unlike location.href, this has no user or password, which fetch would refuse.
const address = () => location.origin + location.pathname + location.search;

async function load(from) {
  const response = await fetch(from, { signal: AbortSignal.timeout(5000) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok || !fresh.getElementById("report")) {
    throw new Error("the answer is not the status page");
  }
  return fresh;
}

// It asks even while the page is held, since old figures must never pass for a live process's.
async function refresh() {
  const from = address();
  const fresh = await load(from).catch(() => null);
  if (fresh && from === address() && (searched || !held())) {
    searched = false;
    title = fresh.title;
    byId("json").search = new URL(fresh.getElementById("json").getAttribute("href"), from).search;
    for (const id of ["summary", "report"]) {
      byId(id).replaceWith(fresh.getElementById(id));
    }
  }
  if (!fresh && stale.hidden) {
    const time = document.querySelector("#summary time").textContent;
    stale.textContent = `The process does not answer. These figures are from ${time}.`;
  }
  stale.hidden = Boolean(fresh);
  document.title = fresh ? title : "No answer · brace";
}

// A search stays on this page, which keeps the last figures if the process is gone.
function find(text) {
  const url = new URL(location.href);
  url.hash = "";
  url.searchParams.delete("key");
  if (text) {
    url.searchParams.set("key", text);
  }
  history.replaceState(null, "", url);
  search.value = text;
  searched = true;
  byId("matches")?.remove();
  scrollTo(0, 0);
  refresh();
}

function clear() {
  search.value = "";
  if (new URLSearchParams(location.search).has("key")) {
    find("");
  }
}

search.form.addEventListener("submit", (event) => {
  event.preventDefault();
  search.blur(); // A phone's keyboard would cover the matches.
  find(search.value.trim());
});
search.addEventListener("input", () => search.value || clear());
addEventListener("keydown", (event) => event.key === "Escape" && clear());
addEventListener("click", (event) => {
  if (event.target.id === "clear") {
    event.preventDefault();
    clear();
  }
});

(async () => {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 2000));
    byId("held").hidden = !held();
    await refresh();
  }
})();
