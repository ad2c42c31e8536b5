// The table of workers or of parameter servers. Live members come first, then those that ended most recently.
import { type ComponentChildren, Fragment } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { hasEnded } from "../../api/final-states";
import type { ParamServer, Worker } from "../../api/types";
import * as format from "../../format";
import { StateBadge } from "../../ui/state-badge";

/** How many live and ended members are shown until the user asks for all. */
const MAX_LIVE_SHOWN = 16;
const MAX_ENDED_SHOWN = 4;

type Member = Worker | ParamServer;

export interface MemberColumn<Item> {
  label: string;
  title?: string;
  class?: string;
  cell: (member: Item) => ComponentChildren;
}

interface Props<Item> {
  label: string;
  /** The word for one member, such as "worker". */
  noun: string;
  members: readonly Item[];
  name: (member: Item) => ComponentChildren;
  /** Renders what follows a member's state. */
  tag?: (member: Item) => ComponentChildren;
  /** Returns a line to show under a member's row. */
  note?: (member: Item) => string | null;
  /** The columns between the placement and traffic columns, which every member table has. */
  columns: MemberColumn<Item>[];
  /** Renders the buttons of a member that has not ended. */
  actions: (member: Item) => ComponentChildren;
}

export function MemberTable<Item extends Member>({
  label,
  noun,
  members,
  name,
  tag,
  note,
  columns: extraColumns,
  actions,
}: Props<Item>) {
  const [showAll, setShowAll] = useState(false);
  /**
   * The order of the ids when the pointer entered the table. It is frozen so that no other row slides under the
   * pointer.
   */
  const [frozenOrder, setFrozenOrder] = useState<readonly number[]>([]);
  const table = useRef<HTMLTableElement>(null);
  // A member's buttons go when it ends. If one of them had the focus, the table takes it, and not the top of the page.
  const hadFocus = table.current?.contains(document.activeElement) ?? false;
  useLayoutEffect(() => {
    if (hadFocus && document.activeElement === document.body) table.current?.focus({ preventScroll: true });
  });
  if (members.length === 0) return null;
  const ended = members.filter(hasEnded).sort((a, b) => Date.parse(b.ended_at ?? "") - Date.parse(a.ended_at ?? ""));
  const live = members.filter((member) => !hasEnded(member));
  const collapsed = [...live.slice(0, MAX_LIVE_SHOWN), ...ended.slice(0, MAX_ENDED_SHOWN)];
  const hiddenCount = members.length - collapsed.length;
  const frozen = frozenOrder.flatMap((id) => members.find((member) => member.id === id) ?? []);
  const shown = [...new Set([...frozen, ...(showAll ? [...live, ...ended] : collapsed)])];
  const columns: MemberColumn<Item>[] = [PLACEMENT_COLUMN, ...extraColumns, TRAFFIC_COLUMN];
  return (
    <>
      <table
        ref={table}
        tabIndex={-1}
        class="member-table"
        aria-label={label}
        onPointerEnter={() => setFrozenOrder(shown.map(({ id }) => id))}
        onPointerLeave={() => setFrozenOrder([])}
      >
        <thead>
          <tr>
            <th class="noun">{noun}</th>
            <th>State</th>
            {columns.map((column) => (
              <th key={column.label} class={column.class} title={column.title}>
                {column.label}
              </th>
            ))}
            <th>
              <span class="visually-hidden">Actions</span>
            </th>
          </tr>
        </thead>
        <tbody>
          {shown.map((member) => (
            <Fragment key={member.id}>
              <tr data-ended={hasEnded(member)}>
                <th scope="row">{name(member)}</th>
                <td>
                  <StateBadge state={member.state} /> {tag?.(member)}
                </td>
                {columns.map((column) => (
                  <td key={column.label} class={column.class} data-label={column.label}>
                    {column.cell(member)}
                  </td>
                ))}
                <td class="actions">{!hasEnded(member) && actions(member)}</td>
              </tr>
              {[member.reason, note?.(member)].map(
                (line, index) =>
                  line && (
                    <tr key={index} class="reason">
                      <td />
                      <td colSpan={columns.length + 2}>
                        <small>{line}</small>
                      </td>
                    </tr>
                  ),
              )}
            </Fragment>
          ))}
        </tbody>
      </table>
      {hiddenCount > 0 && (
        <button class="quiet centred" onClick={() => setShowAll(!showAll)}>
          {showAll ? "Show fewer" : `Show ${format.plural(hiddenCount, `more ${noun}`)}`}
        </button>
      )}
    </>
  );
}

const PLACEMENT_COLUMN: MemberColumn<Member> = {
  label: "Runs as",
  class: "placement",
  cell: (member) => {
    const { provider, pid, host } = member;
    const threads = "threads" in member ? (member.threads ?? 1) : 1;
    const url = "url" in member ? member.url : null;
    return (
      <>
        {"device" in member && member.device === "gpu" && (
          <>
            <span class="tag" title={member.adapter ?? undefined}>
              GPU
            </span>{" "}
          </>
        )}
        {provider} {pid !== null && <span class="muted">pid {pid}</span>}
        {host && (
          <small title={url ? `${host}, dialled at ${url}` : host}>
            {threads > 1 && `${threads} threads · `}
            {host}
          </small>
        )}
      </>
    );
  },
};

const TRAFFIC_COLUMN: MemberColumn<Member> = {
  label: "Traffic",
  class: "number",
  cell: ({ stats }) => (
    <>
      {format.bytes(stats.bytes_sent)} out
      <small>{format.bytes(stats.bytes_received)} in</small>
    </>
  ),
};
