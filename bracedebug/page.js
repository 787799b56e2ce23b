"use strict";

const pause = document.getElementById("pause");
const stale = document.getElementById("stale");
pause.parentElement.hidden = false;

// A refresh would undo the selection of someone who is copying a key.
const held = () => pause.checked || !getSelection().isCollapsed;

async function refresh() {
  // Unlike location.href, this has no user or password, which fetch would refuse.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { signal: AbortSignal.timeout(5000) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok || !fresh.getElementById("report")) {
    throw new Error("the answer is not the status page");
  }
  if (!held()) {
    document.title = fresh.title;
    for (const id of ["summary", "report"]) {
      document.getElementById(id).replaceWith(fresh.getElementById(id));
    }
  }
}

// Old figures must never pass for new ones.
function warn() {
  const time = document.querySelector("#summary time").textContent;
  stale.textContent = `The process does not answer. These figures are from ${time}.`;
  stale.hidden = false;
  document.title = "No answer · brace";
}

(async () => {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 2000));
    document.getElementById("held").hidden = !held();
    if (!held()) {
      await refresh().then(() => { stale.hidden = true; }, warn);
    }
  }
})();
