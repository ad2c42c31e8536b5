// Shows a route's parameters, request body and responses.
import { serverUrl } from "../../api/transport";
import { CopyableText } from "../../ui/copyable-text";
import { ServerText } from "../../ui/server-text";
import { curlExample } from "./curl-examples";
import type { Endpoint, Payload, SchemaMap } from "./openapi";
import { Properties, SchemaView, TypeName } from "./schema-view";

export function EndpointView({ endpoint, schemas }: { endpoint: Endpoint; schemas: SchemaMap }) {
  const { description, parameters, requestBody, responses = {} } = endpoint;
  const example = curlExample(serverUrl(), endpoint);
  return (
    <>
      {description && (
        <p>
          <ServerText text={description} />
        </p>
      )}
      {example && <CopyableText text={example} />}
      {[...new Set(parameters.map((parameter) => parameter.in))].map((paramLocation) => (
        <div key={paramLocation}>
          <h3>In the {paramLocation}</h3>
          <Properties
            schemas={schemas}
            properties={parameters
              .filter((parameter) => parameter.in === paramLocation)
              .map(({ name, schema, description, required = false }) => ({
                ...schema,
                name,
                description,
                isRequired: required,
              }))}
          />
        </div>
      ))}
      {Object.entries(requestBody?.content ?? {}).map(([type, { schema }]) => (
        <div key={type}>
          <h3>
            Body, as <code>{type}</code>
          </h3>
          {schema && <SchemaView schema={schema} schemas={schemas} />}
        </div>
      ))}
      <div>
        <h3>Answers</h3>
        <dl class="properties">
          {Object.entries(responses).map(([status, response]) => (
            <div key={status}>
              <dt>
                <code>{status === "default" ? "otherwise" : status}</code>
              </dt>
              <ResponseView {...response} />
            </div>
          ))}
        </dl>
      </div>
    </>
  );
}

function ResponseView({ description, content }: Payload) {
  return (
    <dd>
      {Object.entries(content ?? { "no body": {} }).map(([type, { schema }]) => (
        <code key={type} class="muted">
          {schema && <TypeName schema={schema} />} {type}{" "}
        </code>
      ))}
      <p>
        <ServerText text={description} />
      </p>
    </dd>
  );
}
