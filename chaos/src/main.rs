fn main() -> std::process::ExitCode {
    ferrymq_chaos::main()
}
