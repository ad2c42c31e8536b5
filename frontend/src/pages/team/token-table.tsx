// Lists the named tokens, newest first, and revokes them.
import { revokeToken } from "../../api/team-routes";
import type { Token } from "../../api/types";
import * as format from "../../format";
import { ActionButton } from "../../ui/action-button";
import { type ConfirmRequest, useConfirm } from "../../ui/confirm";
import { usePermissions } from "../../ui/use-permissions";

interface Props {
  tokens: readonly Token[];
  onRevoked: (name: string) => Promise<void>;
}

export function TokenTable({ tokens, onRevoked }: Props) {
  const confirm = useConfirm();
  const ownName = usePermissions()?.name;
  async function revoke(token: Token) {
    if (!(await confirm(revokeConfirmation(token, token.name === ownName)))) return;
    await revokeToken(token.name);
    await onRevoked(token.name);
  }
  if (tokens.length === 0) return <p class="muted">There are no named tokens yet, only the server’s own.</p>;
  return (
    <table class="runs inset" aria-label="Tokens">
      <thead>
        <tr>
          <th>Token</th>
          <th>Role</th>
          <th>Created</th>
          <th>Expires</th>
          <th>
            <span class="visually-hidden">Actions</span>
          </th>
        </tr>
      </thead>
      <tbody>
        {tokens.toReversed().map((token) => (
          <tr key={token.name}>
            <th scope="row">
              <strong>{token.name}</strong> {token.name === ownName && <span class="tag">you</span>}
            </th>
            <td data-label="Role">{token.role}</td>
            <td data-label="Created">{format.dateTime(token.created_at)}</td>
            <td data-label="Expires">{describeExpiry(token)}</td>
            <td class="actions">
              <div class="buttons">
                <ActionButton class="small destructive" label={`Revoke ${token.name}`} action={() => revoke(token)}>
                  Revoke
                </ActionButton>
              </div>
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function describeExpiry({ expires }: Token): string {
  if (expires === null) return "never";
  return Date.parse(expires) <= Date.now() ? `expired ${format.age(expires)}` : format.dateTime(expires);
}

function revokeConfirmation({ name, role, created_at }: Token, isOwn: boolean): ConfirmRequest {
  const effect = "It stops working at once, and the workers that joined with it are disconnected. Its runs go on.";
  return {
    title: `Revoke ${name}?`,
    subjects: [{ name, details: `${role} · created ${format.dateTime(created_at)}` }],
    message: isOwn ? `${effect} You are signed in with it, so you will be signed out.` : effect,
    action: "Revoke the token",
  };
}
