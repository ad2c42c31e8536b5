// Tests how the new-run form converts typed text to a spec.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, test } from "@playwright/test";
import type { Dataset, Run } from "../../src/api/types";
import { ambiguityError, findFieldForError } from "../../src/forms/fields";
import { buildSpec, curlCommand, formValuesOfRun } from "../../src/pages/new-run/spec";
import { SPEC_FIELDS } from "../../src/pages/new-run/spec-fields";
import { type OpenApi, resolveSchema, type Schema } from "../../src/pages/reference/openapi";

test("every key of the spec has a field, and every field a key", () => {
  const { schemas } = (JSON.parse(readFileSync(new URL("../../openapi.json", import.meta.url), "utf8")) as OpenApi)
    .components;
  function keysOf(schema: Schema, prefix: string): string[] {
    const { properties, variants } = resolveSchema(schema, schemas);
    const own = properties.flatMap((property) => {
      const inner = keysOf(property, `${prefix}${property.name}.`);
      return inner.length > 0 ? inner : prefix + property.name;
    });
    return [...own, ...variants.flatMap((variant) => keysOf(variant, prefix))];
  }
  // The data set has a card of its own. Only a script's run has a choice of topology, and the form makes none of those.
  const keys = keysOf(schemas.Spec ?? {}, "").filter((key) => key !== "dataset" && key !== "topology");
  expect(new Set(SPEC_FIELDS.map(({ key }) => key))).toEqual(new Set([...keys, "validation", "early_stopping"]));
});

test("only what is typed and applies is sent", () => {
  expect(buildSpec("d", { name: "", "model.hidden": "8" })).toEqual({ dataset: "d" });
  const values = {
    "model.type": "mlp",
    "model.hidden": "8, 4",
    "optimizer.lr": ".5",
    validation: "none",
    tags: "a, b",
  };
  expect(buildSpec("d", values)).toEqual({
    dataset: "d",
    model: { type: "mlp", hidden: [8, 4] },
    optimizer: { lr: 0.5 },
    validation: null,
    tags: ["a", "b"],
  });
});

test("digits that may be thousands are never read as a list or a fraction", () => {
  const hidden = (typed: string) => buildSpec("d", { "model.type": "mlp", "model.hidden": typed }).model;
  const field = { key: "model.hidden", label: "", kind: "numbers" } as const;
  for (const typed of ["1,024", "1,500", "16,384", "2,048, 512", "512,1,024", "1 024", "1.000", "100,000"]) {
    expect(ambiguityError(field, typed), typed).toContain("two ways");
    expect(hidden(typed)).toEqual({ type: "mlp", hidden: typed });
  }
  const lists = { "256,128": [256, 128], "64, 128": [64, 128], "32,64,128": [32, 64, 128], "[8,128]": [8, 128] };
  for (const [typed, sizes] of Object.entries(lists)) expect(hidden(typed)).toEqual({ type: "mlp", hidden: sizes });
  expect(hidden("2x128")).toEqual({ type: "mlp", hidden: ["2x128"] });
  expect(buildSpec("d", { max_steps: "10.000", "optimizer.betas": "0.9,0.999" })).toMatchObject({
    max_steps: "10.000",
    optimizer: { betas: [0.9, 0.999] },
  });
});

test("giving the length does not turn validation off", () => {
  expect(buildSpec("d", { epochs: "3" })).toEqual({ dataset: "d", epochs: 3, validation: {} });
});

test("a file's own validation split stays in use until another is picked", () => {
  const validation = (values: Record<string, string>) => buildSpec("d", values, true).validation;
  expect(validation({ epochs: "3" })).toBeUndefined();
  expect(validation({ validation: "given", "validation.fraction": "0.5" })).toEqual({ split: "given" });
  expect(validation({ validation: "fraction" })).toEqual({});
  const tail = { validation: "fraction", "validation.split": "tail", "validation.seed": "1" };
  expect(validation(tail)).toEqual({ split: "tail" });
});

test("a clone keeps bins of 0 only where the server might choose others", () => {
  const run = { spec: { bins: 0 }, choices: [{ key: "model" }] } as Run;
  expect([100, 50_000].map((rows) => formValuesOfRun(run, { rows } as Dataset).bins)).toEqual([undefined, "0"]);
});

test("an error goes to its field, or to the nearest one", () => {
  const keyOf = (named: string) => findFieldForError(SPEC_FIELDS, named)?.key;
  expect(["model.hidden[0]", "optimizer.schedule", "class_weights.cat", "dataset"].map(keyOf)).toEqual([
    "model.hidden",
    "optimizer.schedule.type",
    "class_weights",
    undefined,
  ]);
});

test("a shell reads the curl command's body as it was meant", () => {
  const spec = { dataset: "d", name: 'it\'s "$HOME" `date` $(date) \\ !' };
  const script = `curl() { for last; do :; done; printf %s "$last"; }\n${curlCommand("http://host", spec)}`;
  expect(JSON.parse(execFileSync("sh", ["-c", script], { encoding: "utf8" }))).toEqual(spec);
});
