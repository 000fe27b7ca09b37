//! Puts a static guest at `$OUT_DIR/guest`, for the library to embed.
//!
//! Cargo cannot depend on a binary that is built with other flags, so this generates a crate that only calls
//! `lifeboat_guest::main`, and builds it with a nested Cargo.

use std::{
    env,
    error::Error,
    fs,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::{Path, PathBuf},
    process::Command,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// `quick` leaves our own crates unoptimised, so that a change to them is rebuilt in seconds.
const PROFILES: &str = r#"
[profile.release]
codegen-units = 1
lto = true
panic = "abort"
strip = true

[profile.quick]
inherits = "release"
codegen-units = 16
lto = "off"
opt-level = 2
package.lifeboat-guest = { opt-level = 0, incremental = true, codegen-units = 256 }
package.lifeboat-protocol = { opt-level = 0, incremental = true, codegen-units = 256 }
"#;

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let embedded = out.join("guest");
    if let Some(prebuilt) = setting("LIFEBOAT_GUEST_BINARY") {
        watch(&prebuilt);
        let bytes = fs::read(&prebuilt).map_err(|e| format!("LIFEBOAT_GUEST_BINARY={}: {e}", prebuilt.display()))?;
        fs::write(embedded, bytes)?;
    } else if cfg!(clippy) {
        fs::write(embedded, [])?;
    } else {
        fs::copy(build(&out)?, embedded)?;
    }
    Ok(())
}

fn build(out: &Path) -> Result<PathBuf> {
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Err("the guest is a Linux program: set LIFEBOAT_GUEST_BINARY to one that was built there".into());
    }
    // Checkouts may share a target directory. Cargo keeps their libraries apart, but not their programs.
    let name = format!("guest-{:x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(out));
    let manifest = write_shim(&out.join("shim"), &name)?;
    let target_dir = setting("LIFEBOAT_GUEST_TARGET_DIR").unwrap_or_else(|| out.join("target"));
    let target = env::var("TARGET")?;
    let profile = if env::var("PROFILE")? == "release" { "release" } else { "quick" };
    // Without `--locked`, `cargo install` may have downloaded other versions than the lock file's. Then those serve.
    let fetch = ["fetch", "--offline", "--target", &target, "--manifest-path"];
    if !Command::new(env::var("CARGO")?).args(fetch).arg(&manifest).output()?.status.success() {
        _ = fs::remove_file(manifest.with_extension("lock"));
    }
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--offline", "--profile", profile, "--target", &target, "--manifest-path"])
        .arg(manifest)
        .env("CARGO_TARGET_DIR", &target_dir)
        // A configured one would be the outer build's, which is locked.
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        // At a fixed address: relocating itself would cost each guest 200 kB of its own.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err("the guest did not build; it needs a static C library (libc6-dev, or glibc-static)".into());
    }
    let program = target_dir.join(target).join(profile).join(name);
    watch_sources(&program.with_extension("d"), out)?;
    Ok(program)
}

fn write_shim(shim: &Path, name: &str) -> Result<PathBuf> {
    let guest = PathBuf::from(env::var("DEP_LIFEBOAT_GUEST_DIR")?);
    watch(&guest.join("Cargo.toml"));
    fs::create_dir_all(shim.join("src"))?;
    fs::write(shim.join("src/main.rs"), "fn main() -> std::process::ExitCode { lifeboat_guest::main() }\n")?;
    if let Some(lock) = guest.ancestors().map(|dir| dir.join("Cargo.lock")).find(|lock| lock.is_file()) {
        watch(&lock);
        fs::write(shim.join("Cargo.lock"), fs::read(lock)?)?;
    }
    let manifest = shim.join("Cargo.toml");
    let package = format!("[workspace]\n[package]\nname = {name:?}\nedition = \"2024\"\n");
    fs::write(&manifest, format!("{package}[dependencies]\nlifeboat-guest.path = {guest:?}\n{PROFILES}"))?;
    Ok(manifest)
}

/// Cargo's dep-info file, `program: source source …`, names the protocol's sources as well as the guest's.
fn watch_sources(dep_info: &Path, generated: &Path) -> Result<()> {
    let rule = fs::read_to_string(dep_info)?.replace("\\ ", "\0");
    let sources = rule.split_whitespace().skip(1).map(|source| PathBuf::from(source.replace('\0', " ")));
    sources.filter(|source| !source.starts_with(generated)).for_each(|source| watch(&source));
    Ok(())
}

fn setting(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}
