//! Builds the dashboard into OUT_DIR, where the server embeds it. The source tree is never written.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

/// What the build reads, within `frontend/`.
const SOURCES: [&str; 8] = [
    ".npmrc",
    "index.html",
    "package.json",
    "package-lock.json",
    "public",
    "src",
    "tsconfig.json",
    "vite.config.js",
];

fn main() -> ExitCode {
    let (frontend, out) =
        (Path::new("../../frontend"), PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")));
    if let Err(error) = build(frontend, &out) {
        println!("cargo::error=the dashboard cannot be built: {error}");
    }
    ExitCode::SUCCESS
}

fn build(frontend: &Path, out: &Path) -> io::Result<()> {
    let (work, installed) = (out.join("frontend"), out.join("installed-lock.json"));
    fs::create_dir_all(&work)?;
    for source in SOURCES.iter().filter(|source| frontend.join(source).exists()) {
        println!("cargo::rerun-if-changed={}", frontend.join(source).display());
        copy(&frontend.join(source), &work.join(source))?;
    }
    let lock = fs::read(work.join("package-lock.json"))?;
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        npm(&work, &["ci", "--omit=dev", "--no-audit", "--no-fund"])?;
        fs::write(installed, lock)?;
    }
    npm(&work, &["run", "build", "--", "--outDir", "../dashboard", "--emptyOutDir"])?;
    out.join("dashboard/index.html").metadata().map(drop)
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_file() {
        return fs::copy(from, to).map(drop);
    }
    fs::remove_dir_all(to).ok();
    fs::create_dir(to)?;
    fs::read_dir(from)?
        .try_for_each(|entry| entry.and_then(|entry| copy(&entry.path(), &to.join(entry.file_name()))))
}

fn npm(folder: &Path, arguments: &[&str]) -> io::Result<()> {
    let output = Command::new("npm").args(arguments).current_dir(folder).output();
    let output = output
        .map_err(|_| io::Error::other("install Node.js 20.19 or later, with npm, and put it on the PATH"))?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr).replace('\n', "\ncargo::error=");
    Err(io::Error::other(format!("`npm {}` failed: {complaint}", arguments.join(" "))))
}
