// The page that starts a run. The user chooses its data, then its settings.
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { listDatasets } from "../../api/dataset-routes";
import { getExactRun, listProviders } from "../../api/routes";
import type { Run } from "../../api/types";
import type { FormValues } from "../../forms/fields";
import { PolledStore } from "../../live/polled-store";
import { allowedPriority } from "../../permissions";
import { runLink, RUNS_LINK, useViewParams } from "../../route";
import { PageLayout } from "../../ui/page-layout";
import { Placeholder } from "../../ui/placeholder";
import { useCanCreate, usePermissions } from "../../ui/use-permissions";
import { useStore } from "../../ui/use-store";
import { DataCard } from "./data-card";
import { DataPicker, describeDataset } from "./data-picker";
import { fileSpecificKeys, formValuesOfRun, hasValidationSplit } from "./spec";
import { SPEC_FIELDS } from "./spec-fields";
import { SpecForm } from "./spec-form";
import { dataBlockedReason, type DatasetListing, NO_DATASET, useTrainingData } from "./use-training-data";
import { useValidationUpload, validationBlockedReason } from "./use-validation-upload";
import { ValidationCard } from "./validation-card";

const POLL_MS = 5_000;
const VALIDATIONS_WITH_SPLIT = ["given", "fraction", "dataset", "none"].map((value) => ({ value, label: value }));

interface PageData {
  listing: DatasetListing;
  providers: string[];
  original?: Run;
}

export function NewRunPage() {
  const [params] = useViewParams();
  const clone = params.get("clone");
  const store = useMemo(() => new PolledStore<PageData>((previous) => loadPageData(clone, previous), POLL_MS), [clone]);
  const { connection, value: pageData } = useStore(store);
  const readOnly = !useCanCreate();
  return (
    <PageLayout title="New run" connection={connection}>
      {readOnly ? (
        <section class="card prompt">
          <h1>This link is read-only</h1>
          <p>To start a run, sign out and sign in with a member&apos;s or an admin&apos;s token.</p>
          <a href={RUNS_LINK}>See all runs</a>
        </section>
      ) : (
        <>
          <h1>New run</h1>
          {pageData ? <NewRunForm key={clone} {...pageData} /> : <Placeholder connection={connection} />}
        </>
      )}
    </PageLayout>
  );
}

async function loadPageData(clone: string | null, previous: PageData | undefined): Promise<PageData> {
  const requestedAt = performance.now();
  const [datasets, providers, original] = await Promise.all([
    listDatasets(),
    previous?.providers ?? listProviders(),
    previous?.original ?? (clone ? getExactRun(clone) : undefined),
  ]);
  return { listing: { datasets, requestedAt }, providers, original };
}

function NewRunForm({ listing, providers, original }: PageData) {
  const data = useTrainingData(listing, original?.spec.dataset ?? undefined);
  const { stored, datasetId, dataset, drafts, sourceKey } = data;
  const permissions = usePermissions();
  const [values, setValues] = useState<FormValues>(() => {
    if (!original) return {};
    const spec = { ...original.spec, priority: allowedPriority(permissions, original.spec.priority ?? 0) };
    return formValuesOfRun(
      { ...original, spec },
      stored.find(({ id }) => id === spec.dataset),
    );
  });
  const [cleared, setCleared] = useState<string[]>([]);
  const lastChoice = useRef({ sourceKey, datasetId });
  useLayoutEffect(() => {
    const last = lastChoice.current;
    lastChoice.current = { sourceKey, datasetId };
    if (last.sourceKey === sourceKey || last.datasetId === NO_DATASET) return;
    const keys = fileSpecificKeys(values, last.datasetId);
    setValues(Object.fromEntries(Object.entries(values).filter(([key]) => !keys.includes(key))));
    setCleared(keys);
  }, [sourceKey, datasetId, values]);

  function change(key: string, value: string) {
    if (key === "validation.dataset") drafts.keep(value);
    setValues((others) => ({ ...others, [key]: value }));
    setCleared((keys) => keys.filter((other) => other !== key));
  }

  const upload = useValidationUpload(sourceKey, (uploaded) => {
    data.remember(uploaded);
    change("validation", "dataset");
    change("validation.dataset", uploaded.id);
  });

  const hasSplit = hasValidationSplit(dataset);
  const menus = {
    validation: hasSplit ? VALIDATIONS_WITH_SPLIT : undefined,
    "validation.dataset": stored.map((candidate) => ({ value: candidate.id, label: describeDataset(candidate) })),
    // The server lists `shared` only while a machine is lent, but a run may wait for one.
    "workers.provider": [...new Set([...providers, "shared", "manual"])].map((name) => ({ value: name, label: name })),
  };
  return (
    <>
      {original && (
        <p class="muted">
          With the settings of <a href={runLink(original.id)}>{original.name || original.id}</a>.
        </p>
      )}
      {!dataset && datasetId !== NO_DATASET && (
        <p class="notice" data-tone="warn" role="alert">
          The data set <code>{datasetId}</code> is no longer here. Upload its file again, or pick another.
        </p>
      )}
      {dataset ? <DataCard key={sourceKey} dataset={dataset} data={data} /> : <DataPicker data={data} />}
      {dataset && (
        <ValidationCard
          key={`validation of ${sourceKey}`}
          training={dataset}
          stored={stored}
          values={values}
          upload={upload}
        />
      )}
      {SPEC_FIELDS.filter(({ key }) => cleared.includes(key)).map(({ key, label }) => (
        <p key={key} class="notice" data-tone="warn" role="status">
          The setting “{label}” was for the other data, so it has been emptied.
        </p>
      ))}
      <SpecForm
        dataset={dataset}
        blockedReason={dataBlockedReason(data) ?? validationBlockedReason(upload)}
        values={values}
        menus={menus}
        onChange={change}
        onCopyCommand={() => drafts.keep(datasetId)}
      />
    </>
  );
}
