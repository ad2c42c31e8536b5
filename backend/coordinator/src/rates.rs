//! A step's rate: its schedule, and its scaling with the group.

use std::f64::consts::PI;

use shoal_protocol::{Decay, OptimizerSpec, Position, Ramp, ScalingSpec, ScheduleSpec, Step};

use crate::Schedule;

/// The ramp that the next step is on, if it has this many shards.
pub(crate) fn ramp(scaling: ScalingSpec, position: Position, shards: u32) -> Ramp {
    let to = scaling.factor(shards);
    match position.ramp {
        Some(ramp) if ramp.to == to => ramp,
        Some(ramp) => Ramp { from: along(scaling, ramp, position.step), to, since: position.step },
        // A large first group starts from `lr`, as if it had just grown.
        None => Ramp { from: to.min(1.0), to, since: position.step },
    }
}

fn along(scaling: ScalingSpec, Ramp { from, to, since }: Ramp, step: Step) -> f64 {
    match (scaling, step.0 - since.0) {
        (ScalingSpec::Linear { warmup_steps, .. }, done) if done < warmup_steps.into() => {
            from + (to - from) * done as f64 / f64::from(warmup_steps)
        }
        _ => to,
    }
}

/// The rate of the step that follows `position`.
pub(crate) fn rate(optimizer: &OptimizerSpec, schedule: &Schedule, position: Position, ramp: Ramp) -> f64 {
    let scheduled =
        optimizer.schedule.map_or(optimizer.lr(), |spec| scheduled(optimizer.lr(), spec, schedule, position));
    scheduled * along(schedule.scaling, ramp, position.step.next())
}

fn scheduled(
    lr: f64,
    ScheduleSpec { decay, warmup_steps }: ScheduleSpec,
    schedule: &Schedule,
    at: Position,
) -> f64 {
    let ((done, total), warm_up) = (schedule.clock(at), f64::from(warmup_steps));
    match decay {
        _ if done < warm_up => lr * ((done + 1.0) / warm_up).min(1.0),
        Decay::Warmup => lr,
        // Only a validation, which has no use for a rate, comes after the last step.
        Decay::Cosine { eta_min } if done >= total => eta_min,
        Decay::Step { step_size, gamma } => {
            lr * libm::pow(gamma, ((done - warm_up) / f64::from(step_size)).floor())
        }
        Decay::Cosine { eta_min } => {
            eta_min + (lr - eta_min) * (1.0 + libm::cos(PI * (done - warm_up) / (total - warm_up))) / 2.0
        }
    }
}
