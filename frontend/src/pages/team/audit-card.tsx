// Shows the audit log a page at a time, newest first, with its filters.
import { useEffect, useMemo, useState } from "preact/hooks";
import { type AuditFilter, getAuditPage } from "../../api/team-routes";
import { PolledStore } from "../../live/polled-store";
import { useViewParams } from "../../route";
import { Card } from "../../ui/card";
import { Placeholder } from "../../ui/placeholder";
import { useStore } from "../../ui/use-store";
import { AuditTable } from "./audit-table";

const PAGE_SIZE = 25;
const POLL_MS = 2_000;
const NAME_LIST_ID = "audit-names";

/** `names` are the tokens that the filter suggests. It also takes the name of one that has been revoked. */
export function AuditCard({ names }: { names: readonly string[] }) {
  const [params, setParams] = useViewParams();
  // The address calls this filter `by`, because a `token` there is a secret to sign in with.
  const filter = { token: params.get("by") ?? "", run: params.get("run") ?? "" };
  const onApply = ({ token, run }: AuditFilter) => setParams({ by: token.trim(), run: run.trim() });
  return (
    <Card title="Audit log" aside={<FilterForm {...filter} names={names} onApply={onApply} />}>
      <AuditPages key={JSON.stringify(filter)} {...filter} />
    </Card>
  );
}

interface FilterProps extends AuditFilter {
  names: readonly string[];
  onApply: (filter: AuditFilter) => void;
}

function FilterForm({ token, run, names, onApply }: FilterProps) {
  const [typed, setTyped] = useState({ token, run });
  useEffect(() => setTyped({ token, run }), [token, run]);
  function submit(event: Event) {
    event.preventDefault();
    onApply(typed);
  }
  return (
    <form class="audit-filter" onSubmit={submit}>
      <input
        type="search"
        aria-label="Filter by token"
        placeholder="Token"
        list={NAME_LIST_ID}
        value={typed.token}
        onInput={(event) => setTyped({ ...typed, token: event.currentTarget.value })}
      />
      <datalist id={NAME_LIST_ID}>
        {["server", ...names].map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
      <input
        type="search"
        aria-label="Filter by run"
        placeholder="Run id"
        value={typed.run}
        onInput={(event) => setTyped({ ...typed, run: event.currentTarget.value })}
      />
      <button>Filter</button>
    </form>
  );
}

function AuditPages({ token, run }: AuditFilter) {
  /** The cursor of each page after the first, up to the one that is shown. */
  const [cursors, setCursors] = useState<readonly number[]>([]);
  const after = cursors.at(-1);
  const store = useMemo(
    () => new PolledStore(() => getAuditPage({ token, run }, PAGE_SIZE, after), POLL_MS),
    [token, run, after],
  );
  const { connection, value: page } = useStore(store);
  if (!page) return <Placeholder connection={connection} />;
  const { items, next } = page;
  return (
    <>
      {items.length === 0 ? (
        <p class="muted">{token || run ? "No change matches." : "Nothing has been changed yet."}</p>
      ) : (
        <AuditTable entries={items} />
      )}
      {(cursors.length > 0 || next !== null) && (
        <div class="buttons audit-pages">
          <button disabled={cursors.length === 0} onClick={() => setCursors(cursors.slice(0, -1))}>
            Newer
          </button>
          <span class="muted">Page {cursors.length + 1}</span>
          <button disabled={next === null} onClick={() => next !== null && setCursors([...cursors, next])}>
            Older
          </button>
        </div>
      )}
    </>
  );
}
