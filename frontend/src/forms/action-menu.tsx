// A menu whose choice acts at once. A closed menu changes with every arrow key, so a choice that is made with keys
// waits for Enter or for the focus to leave, and Escape withdraws it.
import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";

interface Props {
  id?: string;
  "aria-label"?: string;
  value: string;
  onPick: (value: string) => void;
  children: ComponentChildren;
}

export function ActionMenu({ value, onPick, children, ...attributes }: Props) {
  const [browsed, setBrowsed] = useState<string>();
  const isInKeyPress = useRef(false);

  function pick(picked: string | undefined) {
    setBrowsed(undefined);
    if (picked !== undefined && picked !== value) onPick(picked);
  }
  function handleKey(event: KeyboardEvent) {
    if (event.key === "Escape") {
      setBrowsed(undefined);
    } else if (event.key === "Enter") {
      if (browsed !== undefined) event.preventDefault();
      pick(browsed);
    } else {
      isInKeyPress.current = true;
      // A key that opens the menu has no `keyup` here, so a timer ends the press.
      setTimeout(() => (isInKeyPress.current = false));
    }
  }
  return (
    <select
      {...attributes}
      value={browsed ?? value}
      onKeyDown={handleKey}
      // A letter changes the menu in its `keypress`, which may come in a later task.
      onKeyPress={handleKey}
      onChange={({ currentTarget: menu }) => (isInKeyPress.current ? setBrowsed(menu.value) : pick(menu.value))}
      onBlur={() => pick(browsed)}
    >
      {children}
    </select>
  );
}
