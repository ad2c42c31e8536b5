// Shows the secret of a token that was just created, with the link or the command that uses it.
import type { NewToken } from "../../api/types";
import { lendCommand } from "../../shell";
import { CopyableText } from "../../ui/copyable-text";
import { LoopbackNote, usePublicUrl } from "../../ui/public-url";

export function TokenSecret({ created: { name, role, token }, onDone }: { created: NewToken; onDone: () => void }) {
  // The link is built here, so that it keeps any proxy prefix that the server does not know.
  const url = usePublicUrl();
  return (
    <div class="notice join" data-tone="good" role="group" aria-label="The new token’s secret">
      <p role="status">
        This is the token for <b>{name}</b>. Copy it now, since it cannot be shown again.
      </p>
      <CopyableText text={token} label="Copy the token" />
      {role === "worker" ? (
        <>
          <p>Run this on a machine to lend it to the server:</p>
          <CopyableText text={lendCommand(url, token)} />
        </>
      ) : (
        <>
          <p>This link signs in with it:</p>
          <CopyableText text={`${url}/#token=${encodeURIComponent(token)}`} label="Copy the link" />
        </>
      )}
      <LoopbackNote url={url} />
      <div class="buttons">
        <button onClick={onDone}>Done</button>
      </div>
    </div>
  );
}
