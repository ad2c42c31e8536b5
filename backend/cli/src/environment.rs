//! What the command takes from its process: the token, and the way to start itself again.

use std::{io, sync::OnceLock};

use anyhow::{Context, ensure};

/// The program and arguments that start this command, if those are not just the current executable.
static PROGRAM: OnceLock<Vec<String>> = OnceLock::new();

/// Sets what [`program`] returns. Only the first call has an effect.
pub fn set_program(program: Vec<String>) {
    PROGRAM.get_or_init(|| program);
}

/// Returns the program and arguments that start the `shoal` command in a child process.
pub fn program() -> io::Result<Vec<String>> {
    match PROGRAM.get() {
        Some(program) => Ok(program.clone()),
        None => Ok(vec![std::env::current_exe()?.to_string_lossy().into_owned()]),
    }
}

/// Returns the Python that runs this command, or else the name of the one on the `PATH`.
pub fn python() -> &'static str {
    PROGRAM.get().and_then(|program| program.first()).map_or("python3", String::as_str)
}

/// Returns `SHOAL_TOKEN`, unless it is unset or empty.
pub fn optional_token() -> anyhow::Result<Option<String>> {
    let token = std::env::var_os("SHOAL_TOKEN").unwrap_or_default().to_string_lossy().trim().to_owned();
    ensure!(
        token.bytes().all(|byte| byte.is_ascii_graphic()),
        "SHOAL_TOKEN must be printable ASCII, with no spaces"
    );
    Ok(if token.is_empty() { None } else { Some(token) })
}

/// Returns `SHOAL_TOKEN` for a command that cannot work without it.
pub fn required_token() -> anyhow::Result<String> {
    optional_token()?.context("set SHOAL_TOKEN to the server's token, or to one that its admin has made")
}
