// Loads the page once more if a part of it did not come. Chromium drops its requests whenever a network interface
// comes or goes, and on the engine's own machine every container has one.

addEventListener(
  "error",
  ({ target }) => {
    const again = performance.getEntriesByType("navigation")[0]?.type === "reload";
    if (["LINK", "SCRIPT"].includes(target.tagName) && !again) location.reload();
  },
  { capture: true },
);
