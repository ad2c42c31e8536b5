// Wraps the browser's storage, and falls back to memory where storage is forbidden.

/** One key of `localStorage`, which all tabs share, or of `sessionStorage`, which is this tab's own. */
export class StoredText {
  /** The value that could not be stored, because the browser forbids storage. It lasts as long as the page. */
  #unstored: string | null = null;

  constructor(
    private readonly area: "localStorage" | "sessionStorage",
    readonly key: string,
  ) {}

  get(): string | null {
    try {
      return this.#unstored ?? window[this.area].getItem(this.key);
    } catch {
      return null;
    }
  }

  set(text: string | null): void {
    try {
      if (text === null) window[this.area].removeItem(this.key);
      else window[this.area].setItem(this.key, text);
      this.#unstored = null;
    } catch {
      this.#unstored = text;
    }
  }
}
