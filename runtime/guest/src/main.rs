fn main() -> std::process::ExitCode {
    lifeboat_guest::main()
}
