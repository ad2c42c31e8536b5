//! Writes to standard output and standard error, either of which may be closed at any time.

use std::{
    fmt::Display,
    io::{self, StdoutLock, Write},
};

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
    let mut output = ResultWriter { stdout: io::stdout().lock(), pipe_is_broken: false };
    match write(&mut output).and_then(|()| output.flush()) {
        Err(error) if !output.pipe_is_broken => {
            Err(anyhow::Error::new(error).context("cannot write the output"))
        }
        _ => Ok(()),
    }
}

/// Records a broken pipe where it happens, since the CSV writer does not preserve an error's kind.
struct ResultWriter {
    stdout: StdoutLock<'static>,
    pipe_is_broken: bool,
}

impl ResultWriter {
    fn record_broken_pipe<T>(&mut self, outcome: io::Result<T>) -> io::Result<T> {
        outcome.inspect_err(|error| self.pipe_is_broken |= error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Write for ResultWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let outcome = self.stdout.write(bytes);
        self.record_broken_pipe(outcome)
    }

    fn flush(&mut self) -> io::Result<()> {
        let outcome = self.stdout.flush();
        self.record_broken_pipe(outcome)
    }
}
