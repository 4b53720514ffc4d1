// @ts-check
// Uses the dashboard of 5,000 nodes as a person would, and notes in data-seen what it shows.
(async () => {
  /** @type {string[]} */
  const seen = [];
  /** @param {string} line */
  const note = (line) => { document.body.dataset.seen = (seen.push(line), seen.join("\n")); };
  /** @param {string} selector */
  const all = (selector) => /** @type {HTMLElement[]} */ (Array.from(document.querySelectorAll(selector)));
  /** @param {string} selector */
  const text = (selector) => all(selector).map((found) => found.textContent).join("|");
  /** @param {() => unknown} condition */
  const until = async (condition) => {
    while (!condition()) await new Promise((resolve) => setTimeout(resolve, 50));
  };
  /** @param {string} value */
  const type = (value) => Object.assign(all("#filter")[0], { value }).dispatchEvent(new Event("input"));

  await until(() => all("canvas").length);
  const canvas = all("canvas")[0], corner = canvas.getBoundingClientRect();
  const secondCard = { clientX: corner.left + 4, clientY: corner.top + 1 };
  canvas.dispatchEvent(new PointerEvent("pointermove", secondCard));
  note(`pointing: ${text("#tip")}`);
  canvas.dispatchEvent(new PointerEvent("pointerdown", secondCard));
  all("#map")[0].dispatchEvent(new PointerEvent("pointerleave"));
  await until(() => text("#node"));
  note(`picked: ${text("#node h3")}`);
  note(`its second card: ${text("#node tbody tr:nth-child(2) td")}`);

  type("-4321");
  await until(() => all("#waiting tbody tr").length === 1);
  note(`filtered: ${text("figcaption")}; ${text("#waiting td.name")}`);
  all("#close")[0].click();
  type("");
  await until(() => all("#waiting tbody tr").length > 1);
  note(`closed and unfiltered: ${text("figcaption")}; ${all("#node *").length}`);

  // The page must find this change by itself.
  await fetch("act");
})();
