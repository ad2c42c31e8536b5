// Offers a link to the current view that carries the read-only token.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { sharing } from "../api/session";
import { serverUrl } from "../api/transport";
import { parseRoute, RUNS_LINK, withParams } from "../route";
import { Command } from "./command";
import { Icon } from "./icon";
import { useObservable } from "./use-observable";

const LOOPBACK = /^(localhost|127\.[\d.]+|\[::1\])$/;

export function ShareButton() {
  const grant = useObservable(sharing);
  const [open, setOpen] = useState(false);
  if (!grant?.read_token) return null;
  return (
    <>
      <button class="quiet" onClick={() => setOpen(true)}>
        <Icon name="share" />
        Share
      </button>
      {open && (
        <ShareDialog server={grant.public_url ?? serverUrl()} token={grant.read_token} onClose={() => setOpen(false)} />
      )}
    </>
  );
}

function ShareDialog({ server, token, onClose }: { server: string; token: string; onClose: () => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const view = parseRoute(location.hash).page === "new" ? RUNS_LINK : withParams(location.hash, {});
  const link = `${server.replace(/\/$/, "")}/${view}${view.includes("?") ? "&" : "?"}token=${encodeURIComponent(token)}`;
  return (
    <dialog ref={dialog} class="card share" aria-label="Share this view" onClose={onClose}>
      <h2>Share this view</h2>
      <p>Anyone with this link can see and download every run, model and data set here, and can change nothing.</p>
      <Command text={link} label="Copy the link" />
      {LOOPBACK.test(new URL(server).hostname) && (
        <small>
          This address works on this machine only. For others, start the server with <code>--public-url</code>.
        </small>
      )}
      <div class="buttons">
        <button onClick={() => dialog.current?.close()}>Done</button>
      </div>
    </dialog>
  );
}
