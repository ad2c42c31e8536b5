// Lists every key of a spec, as the form groups and labels them. A test checks the list against the OpenAPI document.
import type { FormField, FormValues } from "../../forms/fields";

const CHOSEN = "chosen for you";

type Overrides = Partial<FormField>;
const number = (key: string, label: string, fallback: string, overrides?: Overrides): FormField => ({
  key,
  label,
  kind: "json",
  fallback,
  ...overrides,
});
const text = (key: string, label: string, fallback: string, overrides?: Overrides) =>
  number(key, label, fallback, { kind: "text", ...overrides });
const list = (key: string, label: string, fallback: string, overrides?: Overrides) =>
  number(key, label, fallback, { kind: "numbers", ...overrides });
const menu = (key: string, label: string, fallback: string, options: string[], overrides?: Overrides) =>
  text(key, label, fallback, { options, ...overrides });
const flag = (key: string, label: string, fallback: boolean, overrides?: Overrides) =>
  number(key, label, String(fallback), { options: [String(!fallback)], ...overrides });
const when = (key: string, ...accepted: string[]) => ({
  applies: (values: FormValues) => accepted.includes(values[key] ?? ""),
});

const whenLayered = when("model.type", "mlp", "cnn");
const whenAdam = when("optimizer.type", "", "adam", "adamw");
const whenSgd = when("optimizer.type", "sgd");
const whenHeldOut = when("validation", "fraction");
const whenLocalSgd = when("sync.type", "local");

/**
 * The form's sections, of which the first is always open. `validation` and `early_stopping` only switch their objects
 * on or off.
 */
export const SECTIONS: readonly { title: string; fields: readonly FormField[] }[] = [
  {
    title: "Basics",
    fields: [
      text("name", "Name", "none"),
      text("tags", "Tags", "none", { kind: "words" }),
      number("workers.count", "Workers", CHOSEN, { hint: "You can change this while it runs." }),
      number("priority", "Priority", "0", { hint: "Higher goes first in the queue. Above 0 takes an admin." }),
      menu("model.type", "Model", CHOSEN, ["linear", "mlp", "cnn"]),
      list("model.conv", "Convolution channels", "32, 64", when("model.type", "cnn")),
      list("model.hidden", "Hidden layers", "256, 128, 100", when("model.type", "mlp")),
      list("model.hidden", "Hidden layers", "128", when("model.type", "cnn")),
      number("model.dropout", "Dropout", "0", whenLayered),
      number("bins", "Bins for each number", "chosen with the model", {
        hint: "Quantile bins, up to 256. If you pick the model, the default is 0.",
        // A run that starts from another's weights has that run's preprocessing.
        applies: (values) => !values["init.run"]?.trim(),
      }),
      number("epochs", "Epochs", CHOSEN),
      number("optimizer.lr", "Learning rate", "0.001"),
    ],
  },
  {
    title: "Validation and stopping",
    fields: [
      menu("validation", "Validation", CHOSEN, ["fraction", "dataset", "none"]),
      number("validation.fraction", "Fraction held out", "0.2", whenHeldOut),
      menu("validation.split", "Split", "random", ["stratified", "tail"], {
        ...whenHeldOut,
        hint: "Tail holds out the last rows, which suits rows in time order.",
      }),
      number("validation.seed", "Seed of the split", "0", {
        applies: (values) => whenHeldOut.applies(values) && values["validation.split"] !== "tail",
      }),
      menu("validation.dataset", "Validation data set", "pick one", [], {
        ...when("validation", "dataset"),
        required: "Pick a data set to validate on, or upload a validation file.",
      }),
      number(
        "validation.every_steps",
        "Steps between validations",
        "an epoch",
        when("validation", "", "given", "fraction", "dataset"),
      ),
      menu("early_stopping", "Early stopping", CHOSEN, ["on", "none"]),
      number("early_stopping.patience", "Patience", "10", {
        ...when("early_stopping", "on"),
        hint: "Validations without an improvement.",
      }),
      number("max_steps", "Most steps", "no limit"),
    ],
  },
  {
    title: "Optimizer",
    fields: [
      number("batch_size", "Batch size", CHOSEN),
      menu("optimizer.type", "Update rule", "adam", ["adamw", "sgd"]),
      list("optimizer.betas", "Betas", "0.9, 0.999", whenAdam),
      number("optimizer.eps", "Epsilon", "1e-8", whenAdam),
      number("optimizer.momentum", "Momentum", "0", whenSgd),
      number("optimizer.dampening", "Dampening", "0", whenSgd),
      flag("optimizer.nesterov", "Nesterov momentum", false, whenSgd),
      number("optimizer.weight_decay", "Weight decay", "0, or 0.01 for adamw"),
      number("optimizer.clip_norm", "Clip the gradient's norm to", "no limit"),
      menu("optimizer.schedule.type", "Rate schedule", "constant", ["warmup", "step", "cosine"]),
      number("optimizer.schedule.warmup_steps", "Warm-up steps", "required", {
        ...when("optimizer.schedule.type", "warmup"),
        required: "Give the number of steps over which the rate rises.",
      }),
      number(
        "optimizer.schedule.warmup_steps",
        "Warm-up steps",
        "0",
        when("optimizer.schedule.type", "step", "cosine"),
      ),
      number("optimizer.schedule.step_size", "Steps between decays", "required", {
        ...when("optimizer.schedule.type", "step"),
        required: "Give the number of steps after which the rate falls.",
      }),
      number("optimizer.schedule.gamma", "Decay factor", "0.1", when("optimizer.schedule.type", "step")),
      number("optimizer.schedule.eta_min", "Final rate", "0", when("optimizer.schedule.type", "cosine")),
      number("class_weights", "Class weights", "equal", { hint: 'balanced, or {"CLASS": WEIGHT}' }),
      text("init.run", "Start from the run", "none", { hint: "Its id. Its model and preprocessing come too." }),
      menu("init.at", "Start from its weights", "best if validated", ["best", "last"], {
        applies: (values) => Boolean(values["init.run"]),
      }),
    ],
  },
  {
    title: "Workers and parameter servers",
    fields: [
      menu("workers.provider", "Worker provider", CHOSEN, ["thread", "process", "shared", "manual"]),
      menu("workers.device", "Device", CHOSEN, ["cpu", "gpu"]),
      number("workers.threads", "Threads in each worker", CHOSEN),
      number("workers.min", "Fewest workers", "1", { hint: "With fewer, the run waits." }),
      number("workers.max", "Most workers", "64"),
      number("shards", "Shards", "8", { hint: "The most workers that can share a batch." }),
      number("param_servers.count", "Parameter servers", "0", { hint: "0 is the one inside the server." }),
      menu("param_servers.provider", "Parameter server provider", "process", ["manual"]),
    ],
  },
  {
    title: "Synchronisation and scaling",
    fields: [
      menu("sync.type", "Mode", "sync", ["bounded", "async", "local"]),
      number("sync.staleness", "Most staleness", "4", when("sync.type", "bounded")),
      number("sync.steps", "Local steps", "50", whenLocalSgd),
      number("sync.outer_lr", "Outer rate", "0.7", whenLocalSgd),
      number("sync.outer_momentum", "Outer momentum", "0.9", whenLocalSgd),
      menu("compression.type", "Compression", "none", ["bf16", "two_bit"]),
      menu("scaling.type", "Scaling", "fixed", ["linear"], {
        hint: "Linear grows the batch and the rate with the group.",
      }),
      number("scaling.reference_workers", "Reference workers", "1", when("scaling.type", "linear")),
      number("scaling.warmup_steps", "Warm-up after a resize", "100", when("scaling.type", "linear")),
    ],
  },
  {
    title: "Hardware and faults",
    fields: [
      menu("parallel.strategy", "Strategy", "adaptive", [
        "cpu_simd",
        "cpu_optimal",
        "distributed",
        "gpu_primary",
        "hybrid_cpu_gpu",
      ]),
      number("parallel.hardware.cores", "Cores", "detected"),
      number("parallel.hardware.memory_bytes", "Memory, in bytes", "detected"),
      number("parallel.hardware.cache_bytes", "Largest cache, in bytes", "detected"),
      number("parallel.hardware.numa_nodes", "NUMA nodes", "detected", { hint: "Such as [[0, 1], [2, 3]]." }),
      number("parallel.memory.limit_bytes", "Memory limit, in bytes", "all the memory"),
      menu("parallel.memory.data", "Data placement", "mapped", ["resident"]),
      number("parallel.memory.buffer_pool_bytes", "Buffer pool, in bytes", "an eighth of the limit"),
      flag("parallel.optimization.load_balancing", "Balance shards by speed", false),
      flag("parallel.optimization.work_stealing", "Work stealing", true),
      menu("parallel.optimization.pinning", "Pinning", "none", ["cores", "numa"]),
      number("parallel.optimization.monitoring_interval_seconds", "Seconds between statistics", "1"),
      number(
        "parallel.fault_tolerance.checkpoint_interval_seconds",
        "Seconds between checkpoints",
        "the server's default",
      ),
      number(
        "parallel.fault_tolerance.health_check_interval_seconds",
        "Seconds between heartbeats",
        "the server's default",
      ),
      number("parallel.fault_tolerance.retries", "Retries of a failed start", "5"),
      menu("parallel.fault_tolerance.on_worker_loss", "When a worker is lost", "continue", ["wait"]),
    ],
  },
  {
    title: "GPUs",
    fields: [
      number("parallel.gpu.enabled", "Let the strategy use a GPU", "when asked for", { options: ["true", "false"] }),
      number("parallel.gpu.preferred_device", "Preferred GPU", "the best", {
        hint: "Its index, or a part of its name.",
      }),
      number("parallel.gpu.memory_limit_bytes", "GPU memory limit, in bytes", "no limit"),
      number("parallel.gpu.min_flops", "Fewest FLOP in a step", CHOSEN, { hint: "A smaller step stays on the CPU." }),
      number("parallel.gpu.transfers_in_flight", "Transfers in flight", "2"),
    ],
  },
  {
    title: "Reproducibility and pace",
    fields: [
      number("seed", "Seed", "0"),
      flag("reproducible", "Same bits with any workers", true),
      text("id", "Run id", "made up"),
      number("pause_at_step", "Pause at step", "never"),
      number("max_steps_per_second", "Most steps a second", "no limit"),
    ],
  },
];

export const SPEC_FIELDS = SECTIONS.flatMap(({ fields }) => fields);
