//! The `ferrymq` command.

/// A message is often freed by another thread than the one that read it, which the C libraries' allocators make
/// slower, and musl's very slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ferrymq::main()
}
