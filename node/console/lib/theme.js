// Light or dark: as the system says, until the user chooses.

const KEY = "ferrymq-theme";
const root = document.documentElement;

export const isDark = () =>
  (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";

export function restoreTheme() {
  const chosen = localStorage.getItem(KEY);
  if (chosen) root.dataset.theme = chosen;
}

export function switchTheme() {
  localStorage.setItem(KEY, isDark() ? "light" : "dark");
  restoreTheme();
}
