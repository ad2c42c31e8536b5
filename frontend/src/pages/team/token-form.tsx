// The form that creates a named token.
import { useRef, useState } from "preact/hooks";
import { createToken } from "../../api/team-routes";
import { describeError } from "../../api/transport";
import type { NewToken, TokenRole } from "../../api/types";
import { useGuardedClick } from "../../ui/click-guard";
import { Icon } from "../../ui/icon";

const DAY_MS = 86_400_000;

const LIFETIMES_MS: Record<string, number | undefined> = {
  never: undefined,
  "in a day": DAY_MS,
  "in a week": 7 * DAY_MS,
  "in 30 days": 30 * DAY_MS,
  "in 90 days": 90 * DAY_MS,
  "in a year": 365 * DAY_MS,
};

const ROLE_DESCRIPTIONS: Record<TokenRole, string> = {
  admin: "An admin can do everything, including making and revoking tokens.",
  member: "A member reads everything, makes runs and data sets, and changes only their own.",
  viewer: "A viewer reads everything but this page, and changes nothing.",
  worker: "A worker’s token lends a machine or joins it to a run. It does not open the dashboard.",
};

export function TokenForm({ onCreated }: { onCreated: (token: NewToken) => Promise<void> }) {
  const form = useRef<HTMLFormElement>(null);
  const [name, setName] = useState("");
  const [role, setRole] = useState<TokenRole>("member");
  const [lifetime, setLifetime] = useState("never");
  const [errorMessage, setErrorMessage] = useState<string>();
  const [busy, setBusy] = useState(false);

  async function create() {
    if (!form.current?.reportValidity()) return;
    const lifetimeMs = LIFETIMES_MS[lifetime];
    const expires = lifetimeMs === undefined ? undefined : new Date(Date.now() + lifetimeMs);
    setBusy(true);
    setErrorMessage(undefined);
    try {
      const created = await createToken(name.trim(), role, expires);
      setName("");
      await onCreated(created);
    } catch (error) {
      setErrorMessage(describeError(error));
    } finally {
      setBusy(false);
    }
  }
  // Pressing Enter in the name's field also clicks this button.
  const createClick = useGuardedClick(() => void create(), busy);

  return (
    <form ref={form} class="token-form" aria-label="New token" onSubmit={(event) => event.preventDefault()}>
      <label>
        Name
        <input
          required
          autocomplete="off"
          spellcheck={false}
          placeholder="a person or a machine"
          value={name}
          onInput={(event) => setName(event.currentTarget.value)}
        />
      </label>
      <label>
        Role
        <select value={role} onChange={(event) => setRole(event.currentTarget.value as TokenRole)}>
          {Object.keys(ROLE_DESCRIPTIONS).map((option) => (
            <option key={option}>{option}</option>
          ))}
        </select>
      </label>
      <label>
        Expires
        <select value={lifetime} onChange={(event) => setLifetime(event.currentTarget.value)}>
          {Object.keys(LIFETIMES_MS).map((option) => (
            <option key={option}>{option}</option>
          ))}
        </select>
      </label>
      <button class="primary" {...createClick}>
        <Icon name="plus" />
        Create a token
      </button>
      <small>{ROLE_DESCRIPTIONS[role]}</small>
      {errorMessage && (
        <p class="notice" data-tone="bad" role="alert">
          {errorMessage}
        </p>
      )}
    </form>
  );
}
