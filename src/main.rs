fn main() -> std::process::ExitCode {
    regatta::run()
}
