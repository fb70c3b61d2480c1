const byId = (id) => document.getElementById(id);
const { stops, costs } = JSON.parse(byId("stops").textContent);
const threshold = byId("threshold");
const cost = byId("cost");

function show() {
  const stop = stops[threshold.value];
  const prices = costs[cost.value];
  for (const element of document.querySelectorAll("[data-shows]")) {
    element.textContent = stop[element.dataset.shows];
  }
  byId("prices").textContent = prices.text;
  byId("cheapest").textContent =
    stop === stops[prices.stop]
      ? "This is the cheapest threshold at these costs."
      : "Move the cost slider to go to the cheapest threshold.";
  threshold.ariaValueText = `${stop.threshold}: precision ${stop.precision}, recall ${stop.recall}`;
  cost.ariaValueText = prices.text;
}

threshold.addEventListener("input", show);
cost.addEventListener("input", () => {
  threshold.value = costs[cost.value].stop;
  show();
});
show();
