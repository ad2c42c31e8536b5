//! A step's learning rate, which is the scheduled rate times a factor that follows the group's size.

use std::f64::consts::PI;

use shoal_protocol::{Decay, LrRamp, OptimizerSpec, ScalingSpec, ScheduleSpec, Step, TrainingPosition};

use crate::Schedule;

/// Returns the ramp that the step after `position` is on, if that step has this many shards.
pub(crate) fn next_ramp(scaling: ScalingSpec, position: TrainingPosition, shards: u32) -> LrRamp {
    let to = scaling.factor(shards);
    match position.ramp {
        Some(ramp) if ramp.to == to => ramp,
        Some(ramp) => LrRamp { from: factor_at(scaling, ramp, position.step), to, since: position.step },
        // A large first group starts from `lr`, as if it had just grown.
        None => LrRamp { from: to.min(1.0), to, since: position.step },
    }
}

/// Returns the factor that the ramp has reached at `step`.
fn factor_at(scaling: ScalingSpec, LrRamp { from, to, since }: LrRamp, step: Step) -> f64 {
    match (scaling, step.0 - since.0) {
        (ScalingSpec::Linear { warmup_steps, .. }, done) if done < warmup_steps.into() => {
            from + (to - from) * done as f64 / f64::from(warmup_steps)
        }
        _ => to,
    }
}

/// Returns the learning rate of the step after `position`.
pub(crate) fn next_lr(
    optimizer: &OptimizerSpec,
    schedule: &Schedule,
    position: TrainingPosition,
    ramp: LrRamp,
) -> f64 {
    let scheduled = optimizer
        .schedule
        .map_or(optimizer.lr(), |spec| scheduled_lr(optimizer.lr(), spec, schedule, position));
    scheduled * factor_at(schedule.scaling, ramp, position.step.next())
}

/// Returns the learning rate that the schedule gives, before scaling.
fn scheduled_lr(
    lr: f64,
    ScheduleSpec { decay, warmup_steps }: ScheduleSpec,
    schedule: &Schedule,
    position: TrainingPosition,
) -> f64 {
    let (done, total) = schedule.progress(position);
    let warm_up = f64::from(warmup_steps);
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
