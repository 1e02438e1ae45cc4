//! The `ferrymq` command.

fn main() -> std::process::ExitCode {
    ferrymq::main()
}
