// Runs the page's code under Node, against PyTorch's predictions: node check.mjs MODULE.wasm

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { loadModel } from "./spirals.mjs";

const sample = (name) => readFileSync(new URL(`../../samples/${name}`, import.meta.url));
const asUrl = (bytes, type = "application/octet-stream") => URL.createObjectURL(new Blob([bytes], { type }));
const module = asUrl(readFileSync(process.argv[2]), "application/wasm");

for (const name of ["spirals.pt", "spirals-legacy.pt"]) {
  const logit = await loadModel(module, asUrl(sample(name)));
  for (const { input, logits } of JSON.parse(sample("spirals.predictions.json"))) {
    logits.forEach((expected, kind) => assert(Math.abs(logit(...input, kind) - expected) < 1e-4, `${name} at ${input}`));
  }
  console.log(`${name}: the predictions are PyTorch's`);
}
await assert.rejects(loadModel(module, asUrl(sample("spirals.pt").subarray(0, 2000))), /cut short|truncated/);
