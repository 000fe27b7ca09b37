//! Has the program sync files with `fdatasync`.
//!
//! The bundled SQLite calls `fsync`, which also flushes a file's times, and so costs a commit of the file system's own
//! journal. Only an environment variable changes that, and `cargo install --git` takes none from a repository.

fn main() {
    println!("cargo::rerun-if-changed=src/data_sync.c");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        for object in cc::Build::new().file("src/data_sync.c").compile_intermediates() {
            println!("cargo::rustc-link-arg-bins={}", object.display());
        }
        println!("cargo::rustc-link-arg-bins=-Wl,--wrap=fsync");
    }
}
