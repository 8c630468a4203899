//! Compiles the protos, with no `protoc` on the system.

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let files = ["backup_service", "decision_service", "experiment_service"];
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).include_source_info(true);
    compiler.open_files(files.map(|file| format!("banditd/v1/{file}.proto")))?;
    let descriptors = PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin");
    std::fs::write(descriptors, compiler.encode_file_descriptor_set())?;

    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names();
    let builder =
        tonic_prost_build::configure().bytes(".banditd.v1").codec_path("crate::api::codec::Codec");
    Ok(builder.compile_fds_with_config(compiler.file_descriptor_set(), config)?)
}
