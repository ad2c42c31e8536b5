// Shows the name and the role of the token in use.
import type { TokenPermissions } from "../api/types";
import * as format from "../format";

const ACCESS_LABELS: Record<TokenPermissions["access"], string> = {
  full: "Admin",
  member: "Member",
  read: "Read-only",
  share: "Read-only",
};

export function SignedInAs({ permissions: { access, name, expires } }: { permissions: TokenPermissions }) {
  const until = expires ? ` until ${format.dateTime(expires)}` : "";
  return (
    <span class="signed-in-as" role="group" aria-label="Signed in as">
      {name && <strong title={`Signed in as ${name}${until}`}>{name}</strong>}
      <span class="tag">{ACCESS_LABELS[access]}</span>
    </span>
  );
}
