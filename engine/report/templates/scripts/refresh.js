// Keeps a live page up to date from its server, without disturbing the reader's zoom, scrolling or selection.

const REFRESH_MS = 2000;
const PATIENCE_MS = 10_000;

async function keepFresh() {
  const banner = document.getElementById("silent");
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden) continue;
    const update = await fetchUpdate();
    banner.hidden = update !== undefined;
    if (!update) continue;
    document.querySelector("h1").textContent = update.title;
    document.querySelector("header p").textContent = update.lead;
    patch(document.getElementById("content"), element("div", { innerHTML: update.html }));
    await busy(loadCharts(document, update.blocks));
  }
}

// Null if nothing is new, and undefined if the server does not answer.
async function fetchUpdate() {
  try {
    const response = await fetch("update", { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) });
    return response.status === 204 ? null : await response.json();
  } catch {
    return undefined;
  }
}

// Makes the children of `shown` like those of `fresh`, replacing only what differs.
function patch(shown, fresh) {
  const wanted = [...fresh.childNodes];
  while (shown.childNodes.length > wanted.length) shown.lastChild.remove();
  wanted.forEach((node, place) => {
    const old = shown.childNodes[place];
    if (!old) shown.append(node);
    else if (old.nodeName !== node.nodeName || old.className !== node.className || old.ariaLabel !== node.ariaLabel)
      old.replaceWith(node);
    else if (node.nodeType !== Node.ELEMENT_NODE) old.isEqualNode(node) || old.replaceWith(node);
    else if (node.matches(".chart")) old.dataset.figure = node.dataset.figure;
    else patch(old, node);
  });
}
