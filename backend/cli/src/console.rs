//! Writes to standard output and standard error, either of which may be closed at any time.

use std::{
    fmt::Display,
    io::{self, StdoutLock, Write},
    sync::atomic::{AtomicBool, Ordering},
};

static IS_OUTPUT_CLOSED: AtomicBool = AtomicBool::new(false);

/// Whether `print_result` has found that its reader is gone.
pub fn is_output_closed() -> bool {
    IS_OUTPUT_CLOSED.load(Ordering::Relaxed)
}

/// Writes a line to standard output. Unlike `println!`, it does not panic if that is closed.
pub fn print_line(line: impl Display) {
    writeln!(io::stdout(), "{line}").ok();
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub fn print_note(line: impl Display) {
    writeln!(io::stderr(), "{line}").ok();
}

/// Writes a command's result to standard output. It is not an error if the reader stops early, as `head` does.
pub fn print_result(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut output = ResultWriter(io::stdout().lock());
    match write(&mut output).and_then(|()| output.flush()) {
        Err(error) if !is_output_closed() => {
            Err(anyhow::Error::new(error).context("cannot write the output"))
        }
        _ => Ok(()),
    }
}

/// Records a broken pipe where it happens, since the CSV writer does not preserve an error's kind.
struct ResultWriter(StdoutLock<'static>);

fn record_broken_pipe(error: &io::Error) {
    IS_OUTPUT_CLOSED.fetch_or(error.kind() == io::ErrorKind::BrokenPipe, Ordering::Relaxed);
}

impl Write for ResultWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect_err(record_broken_pipe)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().inspect_err(record_broken_pipe)
    }
}
