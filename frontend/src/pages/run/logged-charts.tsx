// Charts the metrics that a script has logged: first the pinned ones, and then a group for each prefix.
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import * as format from "../../format";
import { loggedChart } from "./chart-definitions";
import { groupSeries } from "./logged-series";
import { SeriesChart } from "./series-chart";
import type { RunChartView } from "./use-chart-view";
import { useMetricSearch, useNameList } from "./view-params";

/** A script may log hundreds of names, so these limits keep the rest of the page within reach. */
const CHARTS_PER_GROUP = 6;
const OPEN_GROUPS = 2;
const LISTED_GROUPS = 12;

export function LoggedCharts({ names, view }: { names: readonly string[]; view: RunChartView }) {
  const [search, setSearch] = useMetricSearch();
  const [pins, setPins] = useNameList("pin");
  const [opened, setOpened] = useNameList("open");
  const [closed, setClosed] = useNameList("closed");
  const [listsAll, setListsAll] = useState(false);
  const section = useRef<HTMLElement>(null);
  /** The chart that has just been pinned or unpinned. It moves to another group, and the focus must go with it. */
  const moved = useRef<string>(null);
  const pinsKey = JSON.stringify(pins);
  useLayoutEffect(() => {
    const buttons = section.current?.querySelectorAll<HTMLElement>("[data-metric]") ?? [];
    [...buttons].find(({ dataset }) => dataset.metric === moved.current)?.focus({ preventScroll: true });
    moved.current = null;
  }, [pinsKey]);
  if (names.length === 0) return null;
  const pinned = pins.filter((name) => names.includes(name));
  const groups = groupSeries(names, search);
  const matches = groups.reduce((sum, group) => sum + group.names.length, 0);
  const chart = (name: string) => (
    <LoggedChart
      key={name}
      name={name}
      view={view}
      isPinned={pins.includes(name)}
      onPin={(isPinned) => {
        moved.current = name;
        setPins(withMember(pins, name, isPinned));
      }}
    />
  );
  return (
    <section ref={section} class="logged-charts" aria-label="Logged metrics">
      {pinned.length > 0 && (
        <div class="metric-group" role="group" aria-label="Pinned">
          <strong>Pinned</strong>
          <div class="chart-grid">{pinned.map(chart)}</div>
        </div>
      )}
      {(names.length > CHARTS_PER_GROUP || search) && (
        <div class="toolbar">
          <input
            type="search"
            aria-label="Find a metric"
            placeholder={`Find one of ${names.length} logged metrics`}
            value={search}
            onInput={(event) => setSearch(event.currentTarget.value)}
          />
          <span class="muted" role="status">
            {search && (matches > 0 ? `${matches} of ${names.length}` : "No metric has that in its name")}
          </span>
        </div>
      )}
      {groups.slice(0, listsAll ? undefined : LISTED_GROUPS).map(({ prefix, names: grouped }, index) => (
        <MetricGroup
          key={prefix}
          title={prefix || (groups.length > 1 ? "Other metrics" : "Metrics")}
          names={grouped.filter((name) => !pins.includes(name))}
          isOpen={opened.includes(prefix) || (!closed.includes(prefix) && (index < OPEN_GROUPS || search !== ""))}
          onToggle={(isOpen) => {
            setOpened(withMember(opened, prefix, isOpen));
            setClosed(withMember(closed, prefix, !isOpen));
          }}
          chart={chart}
        />
      ))}
      {!listsAll && groups.length > LISTED_GROUPS && (
        <button class="quiet centred" onClick={() => setListsAll(true)}>
          Show {format.plural(groups.length - LISTED_GROUPS, "more group")}
        </button>
      )}
    </section>
  );
}

const withMember = (list: readonly string[], name: string, isMember: boolean) => [
  ...list.filter((other) => other !== name),
  ...(isMember ? [name] : []),
];

interface GroupProps {
  title: string;
  names: readonly string[];
  isOpen: boolean;
  onToggle: (isOpen: boolean) => void;
  chart: (name: string) => ComponentChildren;
}

function MetricGroup({ title, names, isOpen, onToggle, chart }: GroupProps) {
  const [showsAll, setShowsAll] = useState(false);
  if (names.length === 0) return null;
  return (
    <div class="metric-group" role="group" aria-label={title}>
      <button class="quiet group-toggle" aria-expanded={isOpen} onClick={() => onToggle(!isOpen)}>
        <strong>{title}</strong> <span class="muted">{format.plural(names.length, "chart")}</span>
      </button>
      {isOpen && <div class="chart-grid">{names.slice(0, showsAll ? undefined : CHARTS_PER_GROUP).map(chart)}</div>}
      {isOpen && names.length > CHARTS_PER_GROUP && (
        <button class="quiet centred" onClick={() => setShowsAll(!showsAll)}>
          {showsAll ? "Show fewer" : `Show ${format.plural(names.length - CHARTS_PER_GROUP, "more chart")}`}
        </button>
      )}
    </div>
  );
}

interface ChartProps {
  name: string;
  view: RunChartView;
  isPinned: boolean;
  onPin: (isPinned: boolean) => void;
}

function LoggedChart({ name, view, isPinned, onPin }: ChartProps) {
  const definition = useMemo(() => loggedChart(name), [name]);
  const verb = isPinned ? "Unpin" : "Pin";
  const control = (
    <button class="small quiet" data-metric={name} aria-label={`${verb} ${name}`} onClick={() => onPin(!isPinned)}>
      {verb}
    </button>
  );
  return <SeriesChart definition={definition} view={view} emptyText="No values" control={control} lazy />;
}
