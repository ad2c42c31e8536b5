// Shows why the latest action failed, until it is dismissed or another action starts.
import { useEffect } from "preact/hooks";
import { lastAnsweredPoll } from "../api/reconnect";
import { Observable } from "../observable";
import { Icon } from "./icon";
import { ServerText } from "./server-text";
import { useObservable } from "./use-observable";

/** The message that the toast shows, or null while it is hidden. */
export const toastMessage = new Observable<string | null>(null);

const NO_ANSWER = "The server did not answer";
const ANSWERS_AGAIN = "The server is answering again. The request that it did not answer may not have taken effect.";

export function FailureToast() {
  const message = useObservable(toastMessage);
  useEffect(() => () => toastMessage.set(null), []);
  useEffect(() => {
    if (!message?.startsWith(NO_ANSWER)) return;
    const shownAt = performance.now();
    return lastAnsweredPoll.subscribe(() => {
      if (lastAnsweredPoll.value > shownAt) toastMessage.set(ANSWERS_AGAIN);
    });
  }, [message]);
  if (message === null) return null;
  return (
    <div class="toast" role="alert">
      <p>
        <ServerText text={message} />
      </p>
      <button class="quiet square" aria-label="Dismiss" onClick={() => toastMessage.set(null)}>
        <Icon name="close" />
      </button>
    </div>
  );
}
