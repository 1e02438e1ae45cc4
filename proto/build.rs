//! Compiles every `.proto` file under `ferrymq/`.

use std::error::Error;
use std::path::Path;
use std::{env, fs, io};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=ferrymq");
    let mut files =
        fs::read_dir("ferrymq")?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.sort();
    tonic_prost_build::configure()
        .bytes(".")
        .boxed(".ferrymq.record.Record.kind.action")
        .btree_map(".ferrymq.client")
        .compile_fds(protox::compile(files, ["."])?)?;

    let mut client = protox::Compiler::new(["."])?;
    client.include_source_info(true).open_file("ferrymq/client.proto")?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("client.bin"), client.encode_file_descriptor_set())?;
    Ok(())
}
