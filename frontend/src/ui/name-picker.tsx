// A menu in which any number of names can be found and ticked.
import { useEffect, useRef, useState } from "preact/hooks";
import * as format from "../format";

/** A script may log hundreds of names, so the rest are reached by searching. */
const MAX_LISTED = 100;

interface Props {
  label: string;
  names: readonly string[];
  /** The ticked names, in the order in which they were ticked. They are listed even if `names` lacks them. */
  picked: readonly string[];
  onChange: (picked: string[]) => void;
}

export function NamePicker({ label, names, picked, onChange }: Props) {
  const menu = useRef<HTMLDetailsElement>(null);
  const [open, setOpen] = useState(false);
  const [search, setSearch] = useState("");
  useEffect(() => {
    if (!open) return;
    const closeIfOutside = ({ target }: Event) => {
      if (!menu.current?.contains(target as Node)) setOpen(false);
    };
    addEventListener("pointerdown", closeIfOutside);
    return () => removeEventListener("pointerdown", closeIfOutside);
  }, [open]);

  function closeOnEscape({ key }: KeyboardEvent) {
    if (key !== "Escape") return;
    setOpen(false);
    menu.current?.querySelector("summary")?.focus();
  }

  const wanted = search.trim().toLowerCase();
  const matching = [...new Set([...names, ...picked])].filter((name) => name.toLowerCase().includes(wanted));
  const listed = matching.filter((name, index) => index < MAX_LISTED || picked.includes(name));
  return (
    <details
      ref={menu}
      class="name-picker"
      open={open}
      onToggle={(event) => setOpen(event.currentTarget.open)}
      onKeyDown={closeOnEscape}
    >
      <summary class="button">{label}</summary>
      {open && (
        <div class="card" role="group" aria-label={label}>
          <input
            type="search"
            aria-label={`Find ${label.toLowerCase()}`}
            placeholder="Find a name"
            value={search}
            onInput={(event) => setSearch(event.currentTarget.value)}
          />
          <div class="names">
            {listed.map((name) => (
              <label key={name} class="check">
                <input
                  type="checkbox"
                  checked={picked.includes(name)}
                  onChange={({ currentTarget: { checked } }) =>
                    onChange(checked ? [...picked, name] : picked.filter((other) => other !== name))
                  }
                />
                <span>{name}</span>
              </label>
            ))}
          </div>
          {matching.length === 0 && <small>No name matches.</small>}
          {matching.length > listed.length && (
            <small>Search to reach {format.plural(matching.length - listed.length, "more name")}.</small>
          )}
        </div>
      )}
    </details>
  );
}
