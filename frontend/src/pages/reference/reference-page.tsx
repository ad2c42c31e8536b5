// The page of API reference, which is rendered from the server's own OpenAPI document.
import type { ComponentChildren } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { fetchFile, requestJson, saveFile, serverUrl } from "../../api/transport";
import { PolledStore } from "../../live/polled-store";
import { useViewParams } from "../../route";
import { ActionButton } from "../../ui/action-button";
import { Card } from "../../ui/card";
import { PageLayout } from "../../ui/page-layout";
import { Placeholder } from "../../ui/placeholder";
import { ServerText } from "../../ui/server-text";
import { useStore } from "../../ui/use-store";
import { EndpointView } from "./endpoint-view";
import { FirstRequests } from "./first-requests";
import { groupEndpoints, type OpenApi, resolveSchema, variantTag } from "./openapi";
import { SchemaView } from "./schema-view";

const DOCUMENT = "/openapi.json";

interface ReferenceEntry {
  /** The name that `?show=` selects and that a search matches. */
  name: string;
  method?: string;
  heading: string;
  summary?: string;
  body: ComponentChildren;
}

export function ReferencePage() {
  const { connection, value: api } = useStore(
    useMemo(() => new PolledStore(() => requestJson<OpenApi>("GET", DOCUMENT)), []),
  );
  const [params, setParams] = useViewParams();
  const search = params.get("search") ?? "";
  const matches = ({ name, summary = "" }: ReferenceEntry) =>
    `${name} ${summary}`.toLowerCase().includes(search.trim().toLowerCase());
  const sections = useMemo(() => api && buildSections(api), [api])
    ?.map(([title, entries]) => ({ title, entries: entries.filter(matches) }))
    .filter(({ entries }) => entries.length > 0);
  return (
    <PageLayout title="API" connection={connection}>
      <div class="page-heading">
        <h1>API reference</h1>
        <ActionButton icon="download" action={async () => saveFile(await fetchFile(DOCUMENT), "openapi.json")}>
          openapi.json
        </ActionButton>
      </div>
      <p class="muted reference-intro">
        Routes are under <code>{serverUrl()}/api/v1</code>, and need <code>Authorization: Bearer TOKEN</code>. The
        read-only token may only <code>GET</code>. A stream is a WebSocket with one event in each message, and every
        event also has a <code>seq</code> and a <code>time</code>.
      </p>
      <div class="toolbar">
        <input
          type="search"
          aria-label="Search the reference"
          placeholder="Search routes, events and schemas"
          value={search}
          onInput={(event) => setParams({ search: event.currentTarget.value, show: null })}
        />
      </div>
      {!search && <FirstRequests />}
      {!sections && <Placeholder connection={connection} />}
      {sections?.length === 0 && <p class="card empty-state">Nothing matches.</p>}
      {sections?.map(({ title, entries }) => (
        <Card key={title} title={title} class="reference">
          {entries.map((entry) => (
            <Disclosure key={entry.name} entry={entry} selected={entry.name === params.get("show")} />
          ))}
        </Card>
      ))}
    </PageLayout>
  );
}

function buildSections(api: OpenApi): [title: string, entries: ReferenceEntry[]][] {
  const { schemas } = api.components;
  const routes = groupEndpoints(api).map(([title, endpoints]): [string, ReferenceEntry[]] => [
    title,
    endpoints.map((endpoint) => ({
      name: `${endpoint.method} ${endpoint.path}`,
      method: endpoint.method,
      heading: endpoint.path,
      summary: endpoint.summary,
      body: <EndpointView endpoint={endpoint} schemas={schemas} />,
    })),
  ]);
  const events = resolveSchema(schemas.Event ?? {}, schemas).variants.map((variant) => {
    const heading = variantTag(variant, schemas) ?? "";
    return { name: `event ${heading}`, heading, body: <SchemaView schema={variant} schemas={schemas} /> };
  });
  const named = Object.entries(schemas).map(([name, schema]) => ({
    name,
    heading: name,
    body: <SchemaView schema={schema} schemas={schemas} />,
  }));
  return [...routes, ["Events", events], ["Schemas", named]];
}

function Disclosure({
  entry: { method, heading, summary, body },
  selected,
}: {
  entry: ReferenceEntry;
  selected: boolean;
}) {
  const title = useRef<HTMLElement>(null);
  const [open, setOpen] = useState(selected);
  useEffect(() => {
    if (selected) setOpen(true);
  }, [selected]);
  // Scrolling waits until the entry is open, because until then the page may be too short to bring it to the top.
  useEffect(() => {
    if (!selected || !open) return;
    title.current?.focus();
    title.current?.scrollIntoView();
  }, [selected, open]);
  return (
    <details open={open} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary ref={title}>
        {method && (
          <span class="method" data-method={method}>
            {method}
          </span>
        )}{" "}
        <code class="name">{heading}</code>{" "}
        <span class="muted">
          <ServerText text={summary} />
        </span>
      </summary>
      {open && <div class="entry">{body}</div>}
    </details>
  );
}
