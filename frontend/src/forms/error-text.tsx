// Shows a form's errors, and scrolls to each as it appears, because its cause may be a screen away.
import { useEffect, useRef } from "preact/hooks";
import { ServerText } from "../ui/server-text";

/** Returns a ref for an element that is scrolled into view whenever its message is new. */
export function useRevealed<Shown extends HTMLElement>(message: string) {
  const element = useRef<Shown>(null);
  useEffect(() => {
    element.current?.closest("details")?.setAttribute("open", "");
    element.current?.scrollIntoView({ block: "nearest" });
  }, [message]);
  return element;
}

/** An error that belongs to a whole form. */
export function ErrorNotice({ message }: { message: string }) {
  return (
    <p ref={useRevealed<HTMLParagraphElement>(message)} class="notice revealed" data-tone="bad" role="alert">
      <ServerText text={message} />
    </p>
  );
}

/** An error under the field that has it. */
export function FieldError({ id, message }: { id: string; message: string }) {
  return (
    <small ref={useRevealed(message)} id={id} class="error revealed" role="alert">
      <ServerText text={message} />
    </small>
  );
}
