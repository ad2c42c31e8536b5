//! Parsing a spec: its defaults and its errors.

use serde_json::{Value, json};

use super::*;

fn parse(mut keys: Value) -> Result<Spec, Invalid> {
    keys["dataset"] = json!("data");
    Spec::parse(keys.to_string().as_bytes())
}

#[test]
fn defaults_are_filled_in_and_read_back_unchanged() {
    let spec = parse(json!({"optimizer": {"type": "adamw"}, "workers": {"max": 1}})).unwrap();
    let filled = serde_json::to_value(&spec).unwrap();
    assert_eq!(filled["model"], json!({"type": "mlp", "hidden": [256, 128, 100], "dropout": 0.0}));
    assert_eq!(
        filled["optimizer"],
        json!({"type": "adamw", "lr": 0.001, "betas": [0.9, 0.999], "eps": 1e-8, "weight_decay": 0.01, "clip_norm": null, "schedule": null})
    );
    assert_eq!(
        filled["workers"],
        json!({"count": 1, "min": 1, "max": 1, "provider": "thread", "device": "cpu", "threads": 1})
    );
    assert_eq!((spec.batch_size, spec.shards, spec.epochs, spec.reproducible), (128, 8, 10, true));
    assert_eq!(serde_json::to_value(parse(filled.clone()).unwrap()).unwrap(), filled);
}

#[test]
fn a_run_of_manual_workers_may_expect_none_at_first() {
    assert!(parse(json!({"workers": {"count": 0, "provider": "manual"}})).is_ok());
    assert!(parse(json!({"workers": {"count": 0}})).is_err());
}

#[test]
fn every_error_names_its_field() {
    let cases = [
        (json!({"epoch": 3}), "epoch"),
        (json!({"epochs": 0}), "epochs"),
        (json!({"epochs": 1.5}), "epochs"),
        (json!({"batch_size": -1}), "batch_size"),
        (json!({"shards": 5000}), "shards"),
        (json!({"id": "../up"}), "id"),
        (json!({"tags": ["a", 1]}), "tags[1]"),
        (json!({"max_steps": 0}), "max_steps"),
        (json!({"max_steps_per_second": 0}), "max_steps_per_second"),
        (json!({"validation": {"fraction": 1}}), "validation.fraction"),
        (
            json!({"validation": {"dataset": "d", "seed": 1}}),
            "validation.seed: cannot go with validation.dataset",
        ),
        (json!({"validation": {"fraction": 0, "every_steps": 5}}), "validation.every_steps"),
        (json!({"validation": null, "early_stopping": {}}), "early_stopping: needs `validation`"),
        (json!({"class_weights": "even"}), "class_weights: must be \"balanced\""),
        (json!({"class_weights": {"yes": 0}}), "class_weights.yes"),
        (json!({"init": "other"}), "init"),
        (json!({"model": {"type": "cnn", "conv": []}}), "model.conv"),
        (json!({"model": {"conv": [8]}}), "`conv`"),
        (json!({"model": {"dropout": 1}}), "model.dropout"),
        (json!({"model": {"type": "forest"}}), "model.type"),
        (json!({"model": {"hidden": [8, 0]}}), "model.hidden[1]"),
        (json!({"model": {"type": "linear", "hidden": [8]}}), "`hidden`"),
        (json!({"optimizer": {"lr": "fast"}}), "optimizer.lr"),
        (json!({"optimizer": {"lr": -0.1}}), "optimizer.lr"),
        (json!({"optimizer": {"lr": 1e300}}), "optimizer.lr"),
        (json!({"optimizer": {"betas": [0.9, 1]}}), "optimizer.betas[1]"),
        (json!({"optimizer": {"type": "adam", "momentum": 0.9}}), "`momentum`"),
        (json!({"optimizer": {"type": "sgd", "nesterov": true}}), "optimizer.nesterov"),
        (json!({"optimizer": {"clip_norm": 0}}), "optimizer.clip_norm"),
        (json!({"optimizer": {"schedule": {"type": "warmup"}}}), "optimizer.schedule.warmup_steps"),
        (json!({"optimizer": {"schedule": {"type": "step"}}}), "`step_size`"),
        (json!({"optimizer": {"schedule": {"type": "cosine", "gamma": 0.5}}}), "`gamma`"),
        (
            json!({"optimizer": {"schedule": {"type": "cosine", "eta_min": 1}}}),
            "eta_min: must be from 0 to optimizer.lr",
        ),
        (json!({"scaling": {"type": "fixed", "warmup_steps": 1}}), "`warmup_steps`"),
        (
            json!({"scaling": {"type": "linear", "reference_workers": 3}}),
            "reference_workers: 3 must divide batch_size",
        ),
        (
            json!({"scaling": {"type": "linear", "reference_workers": 16}}),
            "reference_workers: must be from 1 to shards",
        ),
        (json!({"compression": {"type": "zip"}}), "compression.type"),
        (json!({"sync": {"type": "async", "staleness": 1}}), "`staleness`"),
        (json!({"sync": {"type": "local", "steps": 0}}), "sync.steps"),
        (
            json!({"sync": {"type": "bounded"}, "scaling": {"type": "linear"}}),
            "scaling.type: `linear` needs sync.type",
        ),
        (
            json!({"param_servers": {"provider": "manual"}}),
            "param_servers.provider: has no effect while param_servers.count",
        ),
        (json!({"param_servers": {"count": 1000}}), "param_servers.count"),
        (json!({"parallel": {"strategy": "fastest"}}), "parallel.strategy"),
        (json!({"parallel": {"hardware": {"cores": 0}}}), "parallel.hardware.cores"),
        (json!({"parallel": {"hardware": {"numa_nodes": [[]]}}}), "parallel.hardware.numa_nodes"),
        (json!({"parallel": {"memory": {"limit": 1}}}), "parallel.memory.limit"),
        (
            json!({"parallel": {"fault_tolerance": {"checkpoint_interval_seconds": 0}}}),
            "checkpoint_interval_seconds",
        ),
        (
            json!({"parallel": {"optimization": {"load_balancing": true}}, "sync": {"type": "async"}}),
            "load_balancing: cannot go with this sync.type",
        ),
        (
            json!({"parallel": {"optimization": {"load_balancing": true}}, "scaling": {"type": "linear"}}),
            "load_balancing: cannot go with scaling.type",
        ),
        (json!({"workers": {"threads": 0}}), "workers.threads"),
        (json!({"workers": {"count": 9, "max": 4}}), "workers.count"),
        (json!({"workers": {"min": 9, "max": 4}}), "workers.min"),
    ];
    for (keys, field) in cases {
        let error = parse(keys.clone()).unwrap_err().to_string();
        assert!(error.contains(field), "{keys}: {error}");
    }
}

#[test]
fn a_body_that_is_no_object_is_refused_with_its_place() {
    for body in [
        "",
        "[]",
        "{\"dataset\": \"a\",}",
        "{} {}",
        r#"{"dataset": "a", "dataset": "b"}"#,
        &"[".repeat(10_000),
    ] {
        let error = Spec::parse(body.as_bytes()).unwrap_err().to_string();
        assert!(error.contains("line 1"), "{error}");
    }
    assert!(Spec::parse(b"{}").unwrap_err().to_string().starts_with("dataset: "));
}
