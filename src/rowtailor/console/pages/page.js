// What every page does in the browser, so that a hurried user loses nothing.
(() => {
  let isLeaving = false;
  let typedIn = null;

  // Text in a list field that Enter or a click on an option has not made an entry yet.
  window.typedEntry = (input = document.activeElement) =>
    input === typedIn && input.closest("[data-commits]") ? input.value.trim() : "";

  const commit = (input) => {
    const text = typedEntry(input);
    if (!text) return false;
    typedIn = null;
    getElement(Number(input.closest("[data-commits]").dataset.commits)).$emit("commit", text);
    return true;
  };

  addEventListener("input", ({ target }) => (typedIn = target), true);
  addEventListener("keydown", ({ key }) => key === "Enter" && (typedIn = null), true);
  addEventListener("click", ({ target }) => target.closest(".q-menu") && (typedIn = null), true);
  addEventListener("focusout", ({ target, relatedTarget }) => {
    // The field is still the active element if it is the window that has lost the focus.
    if (target !== document.activeElement && !relatedTarget?.closest(".q-menu")) commit(target);
  }, true);

  // The server calls this once it has stored what the page holds. Without an address, it reloads.
  window.leave = (address) => {
    isLeaving = true;
    address ? location.assign(address) : location.reload();
  };
  addEventListener("beforeunload", (event) => {
    if (isLeaving) return;
    const hasCommitted = commit(document.activeElement);
    if (hasCommitted || document.querySelector("[data-unsaved]")) event.preventDefault();
  });

  // The second click of a double click would act again, or on whatever the first has put there.
  let hasActed = false;
  addEventListener("click", (event) => {
    const acts = event.target.closest(".q-btn, .q-item") && !event.target.closest(".q-pagination");
    if (event.detail === 1) hasActed = acts;
    if (event.detail > 1 && (acts || hasActed)) {
      event.preventDefault();
      event.stopPropagation();
    }
  }, true);

  // A login in another tab gives the browser a new cookie, which only a new request carries.
  const resume = () => fetch(`/resume/${window.clientId}`, { method: "POST" }).catch(() => {});
  addEventListener("focus", resume);
  setInterval(() => document.querySelector("[data-logged-out]") && resume(), 1500);
})();
