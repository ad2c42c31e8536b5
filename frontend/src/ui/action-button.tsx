// A button that calls the API. It handles one click at a time, and shows any error in the toast.
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { describeError } from "../api/transport";
import { useGuardedClick } from "./click-guard";
import { toastMessage } from "./failure-toast";
import { Icon, type IconName } from "./icon";

interface Props {
  action: () => Promise<unknown>;
  icon?: IconName;
  class?: string;
  /** The accessible name, for a button whose text alone is ambiguous. */
  label?: string;
  title?: string;
  children: ComponentChildren;
}

export function ActionButton({ action, icon, label, children, ...attributes }: Props) {
  const [busy, setBusy] = useState(false);
  async function act() {
    setBusy(true);
    toastMessage.set(null);
    try {
      await action();
    } catch (error) {
      toastMessage.set(describeError(error));
    } finally {
      setBusy(false);
    }
  }
  const click = useGuardedClick(() => void act(), busy);
  return (
    <button type="button" {...attributes} {...click} aria-label={label}>
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}
