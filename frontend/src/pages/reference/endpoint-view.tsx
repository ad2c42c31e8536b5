// What a route takes, and what it answers.
import { Prose } from "../../ui/prose";
import type { Endpoint, Payload, Schemas } from "./openapi";
import { Properties, SchemaView, TypeName } from "./schema-view";

export function EndpointView({ endpoint, schemas }: { endpoint: Endpoint; schemas: Schemas }) {
  const { description, parameters, requestBody, responses = {} } = endpoint;
  return (
    <>
      {description && (
        <p>
          <Prose text={description} />
        </p>
      )}
      {[...new Set(parameters.map((parameter) => parameter.in))].map((place) => (
        <div key={place}>
          <h3>In the {place}</h3>
          <Properties
            schemas={schemas}
            properties={parameters
              .filter((parameter) => parameter.in === place)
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
              <Answer {...response} />
            </div>
          ))}
        </dl>
      </div>
    </>
  );
}

function Answer({ description, content }: Payload) {
  return (
    <dd>
      {Object.entries(content ?? { "no body": {} }).map(([type, { schema }]) => (
        <code key={type} class="soft">
          {schema && <TypeName schema={schema} />} {type}{" "}
        </code>
      ))}
      <p>
        <Prose text={description} />
      </p>
    </dd>
  );
}
