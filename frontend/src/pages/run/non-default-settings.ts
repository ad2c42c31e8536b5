// Describes the settings of a spec that differ from their defaults.
import type { Spec } from "../../api/types";
import * as format from "../../format";

export function nonDefaultSettings(spec: Spec): { label: string; value: string }[] {
  const { optimizer, scaling, sync, compression, parallel } = spec;
  const { strategy, optimization, fault_tolerance, memory } = parallel ?? {};
  return Object.entries({
    "Early stopping": spec.early_stopping && `after ${format.plural(spec.early_stopping.patience ?? 0, "validation")}`,
    "Class weights": spec.class_weights && (spec.class_weights === "balanced" ? "balanced" : "by class"),
    Bins: spec.bins ? `up to ${format.count(spec.bins)} for each number` : undefined,
    "Started from": spec.init?.run,
    Schedule: describeSchedule(optimizer?.schedule),
    Clipping: optimizer?.clip_norm != null && `to norm ${optimizer.clip_norm}`,
    Scaling:
      scaling?.type === "linear" &&
      `linear from ${format.plural(scaling.reference_workers ?? 1, "worker")}${warmup(scaling.warmup_steps)}`,
    Mode: describeMode(sync),
    Compression: compression?.type !== "none" && compression?.type,
    Strategy: strategy !== "adaptive" && strategy,
    "Load balancing": optimization?.load_balancing && "on",
    "Work stealing": optimization?.work_stealing === false && "off",
    Pinning: optimization?.pinning !== "none" && optimization?.pinning,
    "On a worker’s loss": fault_tolerance?.on_worker_loss === "wait" && "wait",
    Data: memory?.data === "resident" && "resident in memory",
    "Memory limit": memory?.limit_bytes != null && format.bytes(memory.limit_bytes),
  }).flatMap(([label, value]) => (value ? [{ label, value }] : []));
}

const warmup = (steps = 0) => (steps ? `, ${format.plural(steps, "step")} of warm-up` : "");

function describeSchedule(schedule: NonNullable<Spec["optimizer"]>["schedule"]): string | undefined {
  if (!schedule) return undefined;
  const start = warmup(schedule.warmup_steps);
  switch (schedule.type) {
    case "warmup":
      return `constant${start}`;
    case "step":
      return `× ${schedule.gamma ?? "?"} every ${format.plural(schedule.step_size, "step")}${start}`;
    case "cosine":
      return `cosine to ${schedule.eta_min ?? 0}${start}`;
  }
}

function describeMode(sync: Spec["sync"]): string | undefined {
  switch (sync?.type) {
    case undefined:
    case "sync":
      return undefined;
    case "async":
      return "async";
    case "bounded":
      return `bounded, staleness up to ${format.count(sync.staleness)}`;
    case "local":
      return `local, ${format.plural(sync.steps ?? 0, "update")} a step, outer lr ${sync.outer_lr ?? "?"}, momentum ${sync.outer_momentum ?? "?"}`;
  }
}
