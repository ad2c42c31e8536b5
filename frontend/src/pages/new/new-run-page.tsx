// The page that starts a run: its data, then its settings.
import { useMemo, useState } from "preact/hooks";
import { listDatasets } from "../../api/dataset-routes";
import { getExactRun, listProviders } from "../../api/routes";
import { access } from "../../api/session";
import type { Dataset, Run } from "../../api/types";
import { Polled } from "../../live/polled";
import { runLink, RUNS_LINK, useViewParams } from "../../route";
import { Frame } from "../../ui/frame";
import { Placeholder } from "../../ui/placeholder";
import { useFeed } from "../../ui/use-feed";
import { useObservable } from "../../ui/use-observable";
import { DataCard } from "./data-card";
import { DataPicker, describeDataset } from "./data-picker";
import { valuesOf } from "./spec";
import { SpecForm } from "./spec-form";
import { useConversion } from "./use-conversion";

const POLL_MS = 10_000;
/** In a link, for a clone that is to use other data than its original. */
const NO_DATASET = "-";

interface Start {
  stored: Dataset[];
  providers: string[];
  original?: Run;
}

export function NewRunPage() {
  const [params] = useViewParams();
  const clone = params.get("clone");
  const feed = useMemo(() => new Polled<Start>((previous) => loadStart(clone, previous), POLL_MS), [clone]);
  const { connection, value: start } = useFeed(feed);
  const readOnly = useObservable(access) === "read";
  return (
    <Frame title="New run" connection={connection}>
      {readOnly ? (
        <section class="card prompt">
          <h1>This link is read-only</h1>
          <p>To start a run, sign out and sign in with the server&apos;s full token.</p>
          <a href={RUNS_LINK}>See all runs</a>
        </section>
      ) : (
        <>
          <h1>New run</h1>
          {start ? <NewRun key={clone} {...start} /> : <Placeholder connection={connection} />}
        </>
      )}
    </Frame>
  );
}

async function loadStart(clone: string | null, previous: Start | undefined): Promise<Start> {
  const [stored, providers, original] = await Promise.all([
    listDatasets(),
    previous?.providers ?? listProviders(),
    previous?.original ?? (clone ? getExactRun(clone) : undefined),
  ]);
  return { stored, providers, original };
}

function NewRun({ stored: listed, providers, original }: Start) {
  const [params, setParams] = useViewParams();
  // The list is polled, so it lags behind what this page makes and deletes.
  const [made, setMade] = useState<Dataset[]>([]);
  const [deleted, setDeleted] = useState<string[]>([]);
  const converter = useConversion((dataset, superseded) => {
    setMade((others) => [dataset, ...others]);
    if (superseded) setDeleted((others) => [...others, superseded]);
    setParams({ dataset: dataset.id });
  });
  const stored = [...new Map([...made, ...listed].map((one) => [one.id, one])).values()].filter(
    ({ id }) => !deleted.includes(id),
  );
  const wanted = params.get("dataset") ?? original?.spec.dataset ?? NO_DATASET;
  const dataset = stored.find(({ id }) => id === wanted);

  function use(id: string | null) {
    converter.reset();
    setParams({ dataset: id ?? (original && NO_DATASET) });
  }

  const menus = {
    "validation.dataset": stored.map((one) => ({ value: one.id, label: describeDataset(one) })),
    "workers.provider": [...new Set([...providers, "manual"])].map((name) => ({ value: name, label: name })),
  };
  const obstacle = converter.stage ? "The file is being read." : dataset ? null : "Choose the data first.";
  return (
    <>
      {original && (
        <p class="soft">
          With the settings of <a href={runLink(original.id)}>{original.name || original.id}</a>.
        </p>
      )}
      {!dataset && wanted !== NO_DATASET && (
        <p class="notice" data-tone="warn" role="alert">
          The data set <code>{wanted}</code> is no longer here. Upload its file again, or pick another.
        </p>
      )}
      {dataset ? (
        <DataCard dataset={dataset} converter={converter} onLeave={() => use(null)} />
      ) : (
        <DataPicker stored={stored} converter={converter} onPick={use} />
      )}
      <SpecForm dataset={dataset?.id} obstacle={obstacle} initial={original ? valuesOf(original) : {}} menus={menus} />
    </>
  );
}
