//! `scenarios` takes the engine through chosen sequences of events, and `simulation` through random ones. Both train
//! the toy model of `toy_job`.

mod scenarios;
mod simulation;
mod toy_job;
