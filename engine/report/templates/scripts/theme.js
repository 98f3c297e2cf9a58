// Light or dark: as the system prefers, until the reader presses the button.

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

setTheme(prefersDark.matches);
prefersDark.onchange = () => setTheme(prefersDark.matches);
addEventListener(
  "click",
  ({ target }) => target.id === "theme" && setTheme(document.documentElement.dataset.theme !== "dark"),
);
