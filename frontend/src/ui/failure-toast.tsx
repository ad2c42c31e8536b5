// Shows why the latest action failed, until it is dismissed or another action starts.
import { useEffect } from "preact/hooks";
import { Observable } from "../observable";
import { Icon } from "./icon";
import { useObservable } from "./use-observable";

export const failure = new Observable<string | null>(null);

export function FailureToast() {
  const message = useObservable(failure);
  useEffect(() => () => failure.set(null), []);
  if (message === null) return null;
  return (
    <div class="toast" role="alert">
      <p>{message}</p>
      <button class="quiet square" aria-label="Dismiss" onClick={() => failure.set(null)}>
        <Icon name="close" />
      </button>
    </div>
  );
}
