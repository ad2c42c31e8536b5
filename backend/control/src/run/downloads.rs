//! The requests that wait for a live run's weights.
//!
//! Each waits for a save that begins after it. If a parameter server is lost meanwhile, it also waits for the run to repeat
//! its steps, so that it never gets older weights than the run had shown.

use shoal_engine::EngineStatus;
use shoal_protocol::{RequestId, Step};

use super::inbox::Reply;
use crate::Error;

pub struct Downloads<State> {
    waiting: Vec<Download<State>>,
}

struct Download<State> {
    /// The history's last step at the time of the request.
    step: Step,
    save: Option<RequestId>,
    reply: Reply<State>,
}

impl<State> Default for Downloads<State> {
    fn default() -> Self {
        Self { waiting: Vec::new() }
    }
}

impl<State> Downloads<State> {
    pub fn request(&mut self, engine: EngineStatus, reply: Reply<State>) {
        self.waiting.push(Download { step: engine.last_recorded_step, save: None, reply });
    }

    /// Returns whether the caller should start a save, and pass its id to `wait_for`.
    pub fn needs_save(&mut self, engine: EngineStatus) -> bool {
        for download in &mut self.waiting {
            if engine.is_replaying || download.has_lost_save(engine) {
                download.save = None;
            }
        }
        !engine.is_replaying && self.waiting.iter().any(|download| download.save.is_none())
    }

    pub fn wait_for(&mut self, save: RequestId) {
        for download in &mut self.waiting {
            download.save.get_or_insert(save);
        }
    }

    /// Answers the requests whose save is complete with `saved_state`. If the replay is stuck, it refuses the others.
    pub fn answer(&mut self, engine: EngineStatus, is_replay_stuck: bool, saved_state: impl Fn() -> State) {
        let can_answer = |download: &mut Download<State>| download.is_ready(engine) || is_replay_stuck;
        for download in self.waiting.extract_if(.., can_answer) {
            let outcome = if download.is_ready(engine) { Ok(saved_state()) } else { Err(Error::ReplayStuck) };
            download.reply.send(outcome).ok();
        }
        self.waiting.retain(|download| !download.reply.is_closed());
    }
}

impl<State> Download<State> {
    fn is_save_over(&self, engine: EngineStatus) -> bool {
        self.save.is_some_and(|save| !engine.is_saving(save))
    }

    /// A rewind may have shortened the history since the request, and then its new end is enough.
    fn is_saved_state_new_enough(&self, engine: EngineStatus) -> bool {
        engine.saved_step >= self.step.min(engine.last_recorded_step)
    }

    fn is_ready(&self, engine: EngineStatus) -> bool {
        self.is_save_over(engine) && self.is_saved_state_new_enough(engine)
    }

    fn has_lost_save(&self, engine: EngineStatus) -> bool {
        self.is_save_over(engine) && !self.is_saved_state_new_enough(engine)
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    /// The history has 9 steps, and the saved state is that of `saved_step`.
    fn engine(saved_step: u64, pending_save: Option<u64>) -> EngineStatus {
        EngineStatus {
            step: Step(9),
            last_recorded_step: Step(9),
            is_replaying: false,
            saved_step: Step(saved_step),
            oldest_pending_save: pending_save.map(RequestId),
        }
    }

    fn one_download() -> (Downloads<Step>, oneshot::Receiver<Result<Step, Error>>) {
        let mut downloads = Downloads::default();
        let (reply, answer) = oneshot::channel();
        downloads.request(engine(2, None), reply);
        assert!(downloads.needs_save(engine(2, None)));
        downloads.wait_for(RequestId(1));
        (downloads, answer)
    }

    fn serve(downloads: &mut Downloads<Step>, engine: EngineStatus, is_replay_stuck: bool) {
        assert!(!downloads.needs_save(engine));
        downloads.answer(engine, is_replay_stuck, || engine.saved_step);
    }

    #[test]
    fn a_download_is_answered_when_its_save_is_complete() {
        let (mut downloads, mut answer) = one_download();
        serve(&mut downloads, engine(2, Some(1)), false);
        assert!(answer.try_recv().is_err());
        serve(&mut downloads, engine(9, Some(2)), false);
        assert!(matches!(answer.try_recv(), Ok(Ok(Step(9)))));
    }

    #[test]
    fn after_a_lost_save_it_waits_for_the_replay_and_saves_again() {
        let (mut downloads, mut answer) = one_download();
        serve(&mut downloads, EngineStatus { step: Step(2), is_replaying: true, ..engine(2, None) }, false);
        assert!(answer.try_recv().is_err());
        assert!(downloads.needs_save(engine(2, None)));
        downloads.wait_for(RequestId(2));
        serve(&mut downloads, engine(9, None), false);
        assert!(matches!(answer.try_recv(), Ok(Ok(Step(9)))));
    }

    #[test]
    fn it_is_refused_and_not_given_old_weights_if_the_replay_is_stuck() {
        let (mut downloads, mut answer) = one_download();
        serve(&mut downloads, EngineStatus { step: Step(2), is_replaying: true, ..engine(2, None) }, true);
        assert!(matches!(answer.try_recv(), Ok(Err(Error::ReplayStuck))));
    }
}
