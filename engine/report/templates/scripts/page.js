// Starts the page: draws what is on show, and wires the tabs and the tables.

let tasks = 0;

// The body's `aria-busy` is true while any such promise is pending.
async function busy(promise) {
  tasks++;
  document.body.ariaBusy = "true";
  try {
    return await promise;
  } finally {
    document.body.ariaBusy = String(--tasks > 0);
  }
}

// From the top down, so that the first screen comes first. A hidden tab waits until it is chosen.
async function loadCharts(part, blocks) {
  for (const frame of part.querySelectorAll(".chart")) {
    if (frame.offsetParent) await Chart.in(frame).load(blocks, frame.dataset.figure);
  }
}

async function start() {
  const blocks = JSON.parse(document.getElementById("blocks").textContent);
  const started = new Set();
  const startTab = async (tab, part) => {
    if (started.has(tab)) return;
    started.add(tab);
    await loadCharts(part, blocks);
    if (tab) await setUpStrategy(tab, blocks);
  };

  const buttons = [...document.querySelectorAll(".tabs button")];
  const tabOf = (button) => document.getElementById(button.getAttribute("aria-controls"));
  for (const chosen of buttons) {
    chosen.onclick = () => {
      for (const button of buttons) {
        button.ariaPressed = String(button === chosen);
        tabOf(button).hidden = button !== chosen;
      }
      busy(startTab(tabOf(chosen), tabOf(chosen)));
    };
  }
  document.querySelectorAll("table.sortable").forEach(makeSortable);
  await startTab(document.querySelector(".strategy"), document);
  if (document.getElementById("silent")) keepFresh();
}

busy(start());
