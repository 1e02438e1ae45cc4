//! The `ferrymq` command, as the harness runs it.

fn main() -> std::process::ExitCode {
    ferrymq::main()
}
