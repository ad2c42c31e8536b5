// Creates, lists and revokes the share links of one run.
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { createShare, listShares, revokeShare } from "../../api/share-routes";
import { describeError } from "../../api/transport";
import type { NewShare, Run, Share } from "../../api/types";
import * as format from "../../format";
import { PolledStore } from "../../live/polled-store";
import { withParams } from "../../route";
import { ActionButton } from "../../ui/action-button";
import { useConfirm } from "../../ui/confirm";
import { CopyableText } from "../../ui/copyable-text";
import { Icon } from "../../ui/icon";
import { LoopbackNote, usePublicUrl } from "../../ui/public-url";
import { useStore } from "../../ui/use-store";

const POLL_MS = 5_000;
const HOUR_MS = 3_600_000;
const DEFAULT_LIFETIME = "a week";

/**
 * The lifetimes to choose from. The default is left to the server, so that it does not depend on this machine's clock.
 */
const LIFETIMES_MS: Record<string, number | undefined> = {
  "an hour": HOUR_MS,
  "a day": 24 * HOUR_MS,
  [DEFAULT_LIFETIME]: undefined,
  "30 days": 30 * 24 * HOUR_MS,
};

export function ShareButton({ run }: { run: Run }) {
  const [open, setOpen] = useState(false);
  return (
    <>
      <button aria-haspopup="dialog" onClick={() => setOpen(true)}>
        <Icon name="share" />
        Share
      </button>
      {open && <ShareDialog run={run} onClose={() => setOpen(false)} />}
    </>
  );
}

function ShareDialog({ run, onClose }: { run: Run; onClose: () => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const store = useMemo(() => new PolledStore(() => listShares(run.id), POLL_MS), [run.id]);
  const { value: shares } = useStore(store);
  const [lifetime, setLifetime] = useState(DEFAULT_LIFETIME);
  const [created, setCreated] = useState<NewShare>();
  const [errorMessage, setErrorMessage] = useState<string>();
  const confirm = useConfirm();

  /**
   * Runs an action and refreshes the list. An error is shown in the dialog, because the dialog covers the page's own
   * messages.
   */
  async function runAndRefresh(action: () => Promise<void>) {
    setErrorMessage(undefined);
    await action().catch((error: unknown) => setErrorMessage(describeError(error)));
    // A request whose response was lost may still have changed the list. If this refresh fails too, the poll retries.
    await store.refresh().catch(() => undefined);
  }
  async function create() {
    const lifetimeMs = LIFETIMES_MS[lifetime];
    setCreated(await createShare(run, lifetimeMs === undefined ? undefined : new Date(Date.now() + lifetimeMs)));
  }
  async function revoke(share: Share) {
    const subjects = [{ name: `Link ${share.id}`, details: describeShare(share) }];
    const message = `It stops opening ${run.name || run.id} at once, also for those who are watching.`;
    if (!(await confirm({ title: "Revoke this link?", subjects, message, action: "Revoke the link" }))) return;
    await revokeShare(run.id, share.id);
    if (share.id === created?.id) setCreated(undefined);
  }

  const title = `Share ${run.name || run.id}`;
  return (
    <dialog ref={dialog} class="card share" aria-label={title} onClose={onClose}>
      <h2>{title}</h2>
      <p>
        Anyone with a link can watch this run, and download its model and history. They can change nothing, and see no
        other run and no data set.
      </p>
      <div class="new-share">
        <label>
          Expires after
          <select value={lifetime} onChange={(event) => setLifetime(event.currentTarget.value)}>
            {Object.keys(LIFETIMES_MS).map((label) => (
              <option key={label}>{label}</option>
            ))}
          </select>
        </label>
        <ActionButton class="primary" icon="plus" action={() => runAndRefresh(create)}>
          Create a link
        </ActionButton>
      </div>
      {errorMessage && (
        <div class="notice" data-tone="bad" role="alert">
          {errorMessage}
        </div>
      )}
      {created && <NewLink share={created} />}
      <h3>Links that are open</h3>
      {!shares?.length && <div class="muted">{shares ? "There are none." : "Loading…"}</div>}
      <ul class="item-list" aria-label="Links">
        {shares?.toReversed().map((share) => (
          <li key={share.id}>
            <div>
              <strong>Link {share.id}</strong> <small>{describeShare(share)}</small>
            </div>
            <ActionButton
              class="small quiet destructive"
              label={`Revoke link ${share.id}`}
              action={() => runAndRefresh(() => revoke(share))}
            >
              Revoke
            </ActionButton>
          </li>
        ))}
      </ul>
      <div class="buttons">
        <button onClick={() => dialog.current?.close()}>Done</button>
      </div>
    </dialog>
  );
}

const describeShare = ({ created_at, expires }: Share) =>
  `made ${format.dateTime(created_at)} · expires ${format.dateTime(expires)}`;

/**
 * Shows a new link. Its URL is built here, so that it keeps the current view and any proxy prefix that the server does
 * not know.
 */
function NewLink({ share }: { share: NewShare }) {
  const server = usePublicUrl();
  return (
    <>
      <CopyableText text={`${server}/${withParams(location.hash, { token: share.token })}`} label="Copy the link" />
      <small role="status">This is link {share.id}. Copy it now, since it cannot be shown again.</small>
      <LoopbackNote url={server} />
    </>
  );
}
