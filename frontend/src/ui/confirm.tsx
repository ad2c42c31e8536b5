// Asks before something that cannot be undone.
import { type ComponentChildren, render } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

export interface Question {
  title: string;
  /** What will happen. */
  message: ComponentChildren;
  /** The label of the button that agrees. */
  action: string;
}

/** Resolves to whether the person agreed. */
export function confirm(question: Question): Promise<boolean> {
  const host = document.body.appendChild(document.createElement("div"));
  return new Promise((resolve) => {
    const answer = (agreed: boolean) => {
      render(null, host);
      host.remove();
      resolve(agreed);
    };
    render(<Confirmation {...question} onAnswer={answer} />, host);
  });
}

function Confirmation({ title, message, action, onAnswer }: Question & { onAnswer: (agreed: boolean) => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog
      ref={dialog}
      class="card"
      aria-label={title}
      onClose={(event) => onAnswer(event.currentTarget.returnValue === "yes")}
    >
      <h2>{title}</h2>
      <p>{message}</p>
      <div class="buttons">
        <button onClick={() => dialog.current?.close()}>Cancel</button>
        <button class="danger" onClick={() => dialog.current?.close("yes")}>
          {action}
        </button>
      </div>
    </dialog>
  );
}
