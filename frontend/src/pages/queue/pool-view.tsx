// Shows one pool of slots as a grid or a bar, with the runs that hold them.
import type { SlotPool } from "../../api/types";
import { runLink } from "../../route";
import { RunLabel, type RunLooks } from "./run-label";
import { describeFree, formatAmount, gridSlots, heldAmount, poolTitle } from "./slots";

/** The slots of a larger grid are too small to show a name. */
const MAX_NAMED_SLOTS = 16;

interface Props {
  pool: SlotPool;
  lookOf: RunLooks;
}

export function PoolView({ pool, lookOf }: Props) {
  const title = poolTitle(pool);
  const slots = gridSlots(pool);
  return (
    <div class="pool" role="group" aria-label={title}>
      <header>
        <h3>{title}</h3>
        <span class="muted">{describeFree(pool)}</span>
      </header>
      {slots ? <SlotGrid slots={slots} lookOf={lookOf} /> : <SlotBar pool={pool} lookOf={lookOf} />}
      {pool.holders.length > 0 && (
        <ul class="labels" aria-label="Holders">
          {pool.holders.map(({ run, amount }) => (
            <li key={run}>
              <RunLabel {...lookOf(run)} /> {formatAmount(pool, amount)}
            </li>
          ))}
        </ul>
      )}
    </div>
  );
}

function SlotGrid({ slots, lookOf }: { slots: readonly (string | null)[]; lookOf: RunLooks }) {
  const showsNames = slots.length <= MAX_NAMED_SLOTS;
  const textClass = showsNames ? undefined : "visually-hidden";
  return (
    <ol class="slot-grid" aria-label="Slots" data-named={showsNames}>
      {slots.map((run, index) => {
        const look = run === null ? null : lookOf(run);
        return (
          <li key={index}>
            {look ? (
              // The keyboard skips the slots, because the list of holders has each run's link once.
              <a class="slot worker-hue" style={look.hue} href={runLink(look.id)} title={look.name} tabIndex={-1}>
                <span class={textClass}>{look.name}</span>
              </a>
            ) : (
              <span class="slot">
                <span class={textClass}>free</span>
              </span>
            )}
          </li>
        );
      })}
    </ol>
  );
}

/** Screen readers skip the bar, because the list of holders says the same. */
function SlotBar({ pool, lookOf }: Props) {
  const total = Math.max(pool.capacity, heldAmount(pool));
  return (
    <div class="slot-bar" aria-hidden="true">
      {pool.holders.map(({ run, amount }) => {
        const { name, hue } = lookOf(run);
        return (
          <a
            key={run}
            class="worker-hue"
            style={{ ...hue, width: `${(amount / total) * 100}%` }}
            href={runLink(run)}
            title={`${name}: ${formatAmount(pool, amount)}`}
            tabIndex={-1}
          />
        );
      })}
    </div>
  );
}
