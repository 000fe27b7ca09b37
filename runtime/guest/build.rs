//! Tells `lifeboat-guest-binary`'s build script where this crate is, wherever Cargo has put it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=dir={}", std::env::var("CARGO_MANIFEST_DIR").expect("Cargo sets it"));
}
