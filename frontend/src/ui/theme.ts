// Holds the light or dark theme, which follows the system until the user picks the other. Canvases subscribe to it in
// order to repaint.
import { Observable } from "../observable";
import { StoredText } from "../storage";

export type Theme = "light" | "dark";

const pickedTheme = new StoredText("localStorage", "shoal.theme");
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const system = (): Theme => (prefersDark.matches ? "dark" : "light");

function preferred(): Theme {
  const picked = pickedTheme.get();
  return picked === "light" || picked === "dark" ? picked : system();
}

export const theme = new Observable<Theme>(preferred());

function show(next: Theme): void {
  document.documentElement.dataset.theme = next;
  theme.set(next);
}

export function switchTheme(): void {
  const next = theme.value === "dark" ? "light" : "dark";
  // Switching back to the system's theme means following the system again.
  pickedTheme.set(next === system() ? null : next);
  show(next);
}

show(theme.value);
prefersDark.addEventListener("change", () => show(preferred()));
