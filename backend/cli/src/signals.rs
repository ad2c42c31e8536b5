//! The events that ask a process to stop: SIGTERM, SIGHUP, Ctrl-C, and the end of its standard input.

use std::{future::pending, io, mem::MaybeUninit, ptr, thread};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::oneshot,
};

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    /// It is `None` if SIGHUP is ignored, as it is under `nohup`.
    hangup: Option<Signal>,
}

impl StopSignals {
    /// Installs the handlers. From then on, these signals no longer end the process by themselves.
    pub fn catch() -> io::Result<Self> {
        let hangup = if is_hangup_ignored() { None } else { Some(signal(SignalKind::hangup())?) };
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup,
        })
    }

    /// Waits for any of the signals.
    pub async fn any(&mut self) {
        let hangup = async {
            match &mut self.hangup {
                Some(hangup) => hangup.recv().await,
                None => pending().await,
            }
        };
        tokio::select! {
            _ = hangup => {}
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }

    /// Waits for Ctrl-C alone. A second SIGTERM or SIGHUP is no reason to hurry, since a system's shutdown often sends
    /// several.
    pub async fn interrupt(&mut self) {
        self.interrupt.recv().await;
    }
}

#[allow(unsafe_code)]
fn is_hangup_ignored() -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, `sigaction` only writes the current one to `action`, for which zeros are valid too.
    let action = unsafe {
        libc::sigaction(libc::SIGHUP, ptr::null(), action.as_mut_ptr());
        action.assume_init()
    };
    action.sa_sigaction == libc::SIG_IGN
}

/// Discards standard input, and returns once it is closed.
pub async fn stdin_closed() {
    let (open, closed) = oneshot::channel::<()>();
    thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        drop(open);
    });
    closed.await.ok();
}
