//! SGD, Adam and AdamW, as PyTorch defines them.

use std::sync::Arc;

use shoal_kernels::{AdamStep, OptimizerStep, ParameterUpdate, SgdStep};
use shoal_protocol::{AdamSpec, SgdSpec, Spec, Step, UpdateRule};

/// An update rule with its state, for one flat vector of parameters.
pub struct Optimizer {
    spec: UpdateRule,
    /// SGD's velocity, or Adam's two moments. An update copies a vector that a checkpoint still shares.
    state: Vec<Arc<Vec<f32>>>,
}

impl Optimizer {
    pub fn new(spec: UpdateRule, parameters: usize) -> Self {
        Self::restore(spec, vec![vec![0.0; parameters]; Self::state_vectors(&spec)])
    }

    /// Rebuilds an optimizer from what `state()` returned for the same rule.
    pub fn restore(spec: UpdateRule, state: Vec<Vec<f32>>) -> Self {
        assert_eq!(state.len(), Self::state_vectors(&spec), "the state is another optimizer's");
        Self { spec, state: state.into_iter().map(Arc::new).collect() }
    }

    /// Returns how many values of state a rule keeps for each parameter.
    pub fn state_vectors(spec: &UpdateRule) -> usize {
        if let UpdateRule::Sgd(_) = spec { 1 } else { 2 }
    }

    /// Returns how many values a parameter server keeps beside each weight.
    pub fn server_vectors(spec: &Spec) -> usize {
        Self::state_vectors(&spec.server_optimizer().rule)
    }

    /// Returns the share of one update that carries over into the next.
    pub fn momentum(&self) -> f64 {
        match self.spec {
            UpdateRule::Sgd(sgd) => sgd.momentum,
            UpdateRule::Adam(adam) | UpdateRule::AdamW(adam) => adam.betas[0],
        }
    }

    pub fn state(&self) -> &[Arc<Vec<f32>>] {
        &self.state
    }

    /// Computes the weights of version `step`. Returns false if they or the state are no longer finite.
    #[must_use]
    pub fn apply(&mut self, step: Step, lr: f64, update: ParameterUpdate) -> bool {
        match (optimizer_step(self.spec, step, lr), &mut self.state[..]) {
            (OptimizerStep::Sgd(step), [velocity]) => {
                shoal_kernels::sgd(step, update, Arc::make_mut(velocity).as_mut_slice())
            }
            (OptimizerStep::Adam(step), [first_moment, second_moment]) => shoal_kernels::adam(
                step,
                update,
                Arc::make_mut(first_moment).as_mut_slice(),
                Arc::make_mut(second_moment).as_mut_slice(),
            ),
            _ => unreachable!("both constructors match the state to the spec"),
        }
    }
}

/// Returns the hyperparameters of the update that makes the weights of version `step`.
pub fn optimizer_step(rule: UpdateRule, step: Step, lr: f64) -> OptimizerStep {
    match rule {
        UpdateRule::Sgd(spec) => OptimizerStep::Sgd(sgd_step(spec, step, lr)),
        UpdateRule::Adam(spec) => OptimizerStep::Adam(AdamStep {
            weight_decay: spec.weight_decay as f32,
            ..adam_step(spec, step, lr)
        }),
        UpdateRule::AdamW(spec) => {
            let decay_factor = (1.0 - lr * spec.weight_decay) as f32;
            OptimizerStep::Adam(AdamStep { decay_factor, ..adam_step(spec, step, lr) })
        }
    }
}

fn sgd_step(spec: SgdSpec, step: Step, lr: f64) -> SgdStep {
    // As in PyTorch, the first gradient is not dampened, and neither is any without momentum.
    let dampening = if step == Step(1) || spec.momentum == 0.0 { 0.0 } else { spec.dampening };
    SgdStep {
        lr: lr as f32,
        momentum: spec.momentum as f32,
        one_minus_dampening: (1.0 - dampening) as f32,
        weight_decay: spec.weight_decay as f32,
        nesterov: spec.nesterov,
    }
}

/// Returns Adam's hyperparameters for a step, without either kind of weight decay.
fn adam_step(spec: AdamSpec, step: Step, lr: f64) -> AdamStep {
    let [bias_correction1, bias_correction2] = spec.betas.map(|beta| 1.0 - libm::pow(beta, step.0 as f64));
    AdamStep {
        step_size: (lr / bias_correction1) as f32,
        bias_correction2_rsqrt: bias_correction2.sqrt().recip() as f32,
        one_minus_betas: spec.betas.map(|beta| (1.0 - beta) as f32),
        beta2: spec.betas[1] as f32,
        eps: spec.eps as f32,
        weight_decay: 0.0,
        decay_factor: 1.0,
    }
}
