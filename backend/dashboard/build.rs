//! Builds the dashboard into `OUT_DIR`, from where the crate embeds it. The source tree is never written to.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::Command,
};

/// The files and folders of `frontend/` that the build reads.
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

fn main() {
    let frontend = Path::new("../../frontend");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    if !is_installed("node") || !is_installed("npm") {
        println!(
            "cargo::error=the dashboard needs Node.js: install version 20.19 or later, with npm, and put it on the PATH"
        );
    } else if let Err(error) = build(frontend, &out_dir) {
        println!("cargo::error=the dashboard cannot be built: {error}");
    }
}

fn is_installed(program: &str) -> bool {
    Command::new(program).arg("--version").output().is_ok()
}

/// Builds a copy of the sources. Packages are installed again only if the lock file has changed.
fn build(frontend: &Path, out_dir: &Path) -> io::Result<()> {
    let work_dir = out_dir.join("frontend");
    fs::create_dir_all(&work_dir)?;
    for source in SOURCES.iter().filter(|source| frontend.join(source).exists()) {
        println!("cargo::rerun-if-changed={}", frontend.join(source).display());
        copy_recursively(&frontend.join(source), &work_dir.join(source))?;
    }
    let lock_file = fs::read(work_dir.join("package-lock.json"))?;
    let installed_lock_file = out_dir.join("installed-lock.json");
    if fs::read(&installed_lock_file).ok().as_ref() != Some(&lock_file) {
        run_npm(&work_dir, &["ci", "--omit=dev", "--no-audit", "--no-fund"])?;
        fs::write(installed_lock_file, lock_file)?;
    }
    run_npm(&work_dir, &["run", "build", "--", "--outDir", "../dashboard", "--emptyOutDir"])?;
    out_dir.join("dashboard/index.html").metadata().map(drop)
}

/// Copies a file or a folder, and replaces whatever is at `to`.
fn copy_recursively(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_file() {
        return fs::copy(from, to).map(drop);
    }
    fs::remove_dir_all(to).ok();
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        copy_recursively(&entry.path(), &to.join(entry.file_name()))?;
    }
    Ok(())
}

fn run_npm(folder: &Path, arguments: &[&str]) -> io::Result<()> {
    let output = Command::new("npm").args(arguments).current_dir(folder).output()?;
    if output.status.success() {
        return Ok(());
    }
    // Cargo shows only the lines that start with its prefix.
    let message = String::from_utf8_lossy(&output.stderr).replace('\n', "\ncargo::error=");
    Err(io::Error::other(format!("`npm {}` failed: {message}", arguments.join(" "))))
}
