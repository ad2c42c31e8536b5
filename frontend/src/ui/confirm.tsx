// Asks for confirmation before an action that cannot be undone.
import { type ComponentChildren, render } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { useGuardedClick } from "./click-guard";
import { useUnmountSignal } from "./use-unmount-signal";

export interface ConfirmRequest {
  title: string;
  /** The items that the action affects, each with enough detail to tell it from another of the same name. */
  subjects: readonly { name: string; details: string }[];
  /** The text that says what will happen. */
  message: ComponentChildren;
  /** The label of the button that confirms. */
  action: string;
}

/**
 * Returns a function that resolves to whether the user confirmed. A confirmation applies to what was shown when it
 * opened, so it is cancelled when the component unmounts or the URL changes.
 */
export function useConfirm(): (confirmRequest: ConfirmRequest) => Promise<boolean> {
  const unmounted = useUnmountSignal();
  return (confirmRequest) => (unmounted.aborted ? Promise.resolve(false) : openConfirmation(confirmRequest, unmounted));
}

function openConfirmation(confirmRequest: ConfirmRequest, unmounted: AbortSignal): Promise<boolean> {
  const host = document.body.appendChild(document.createElement("div"));
  const answered = new AbortController();
  const closeDialog = () => host.querySelector("dialog")?.close();
  unmounted.addEventListener("abort", closeDialog, { signal: answered.signal });
  addEventListener("hashchange", closeDialog, { signal: answered.signal });
  return new Promise((resolve) => {
    const answer = (confirmed: boolean) => {
      answered.abort();
      render(null, host);
      host.remove();
      resolve(confirmed);
    };
    render(<Confirmation {...confirmRequest} onAnswer={answer} />, host);
  });
}

function Confirmation({ onAnswer, ...confirmRequest }: ConfirmRequest & { onAnswer: (confirmed: boolean) => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const cancel = useGuardedClick(() => dialog.current?.close());
  const accept = useGuardedClick(() => dialog.current?.close("yes"));
  return (
    <dialog
      ref={dialog}
      class="card"
      aria-label={confirmRequest.title}
      onClose={(event) => onAnswer(event.currentTarget.returnValue === "yes")}
    >
      <h2>{confirmRequest.title}</h2>
      <ul class="item-list">
        {confirmRequest.subjects.map(({ name, details }) => (
          <li key={details}>
            <strong>{name}</strong> <small>{details}</small>
          </li>
        ))}
      </ul>
      <p>{confirmRequest.message}</p>
      <div class="buttons">
        <button autofocus {...cancel}>
          Cancel
        </button>
        <button class="danger" {...accept}>
          {confirmRequest.action}
        </button>
      </div>
    </dialog>
  );
}
