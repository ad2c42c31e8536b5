//! `scenarios` takes the engine of a built-in model through chosen sequences of events, and `simulation` through random
//! ones. Both train the toy model of `toy_job`. `replica_simulation` does the latter for the engine of a script's run.

mod event_queue;
mod replica_simulation;
mod scenarios;
mod schedules;
mod simulation;
mod toy_job;
