// Shows why the latest action failed, until it is dismissed or another action starts.
import { useEffect } from "preact/hooks";
import { Observable } from "../observable";
import { Icon } from "./icon";
import { useObservable } from "./use-observable";

/** The message that the toast shows, or null while it is hidden. */
export const toastMessage = new Observable<string | null>(null);

export function FailureToast() {
  const message = useObservable(toastMessage);
  useEffect(() => () => toastMessage.set(null), []);
  if (message === null) return null;
  return (
    <div class="toast" role="alert">
      <p>{message}</p>
      <button class="quiet square" aria-label="Dismiss" onClick={() => toastMessage.set(null)}>
        <Icon name="close" />
      </button>
    </div>
  );
}
