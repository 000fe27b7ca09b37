fn main() {
    // `sqlx::migrate!` embeds the folder, but cannot tell cargo to watch it.
    println!("cargo::rerun-if-changed=migrations");
}
