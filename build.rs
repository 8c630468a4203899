//! Compiles the protos of the API and of the stored format, with no `protoc` on the system.

use std::path::PathBuf;

const STORED_FORMAT: &str = "src/store/schema/v2.proto";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    println!("cargo:rerun-if-changed={STORED_FORMAT}");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let config = || {
        let mut config = tonic_prost_build::Config::new();
        config.enable_type_names();
        config
    };

    let mut stored = protox::Compiler::new(["."])?;
    stored.open_file(STORED_FORMAT)?;
    std::fs::write(out.join("store.bin"), stored.encode_file_descriptor_set())?;
    config().compile_fds(stored.file_descriptor_set())?;

    let files = ["backup_service", "decision_service", "experiment_service"];
    let mut api = protox::Compiler::new(["proto"])?;
    api.include_imports(true).include_source_info(true);
    api.open_files(files.map(|file| format!("banditd/v1/{file}.proto")))?;
    std::fs::write(out.join("descriptors.bin"), api.encode_file_descriptor_set())?;
    let builder =
        tonic_prost_build::configure().bytes(".banditd.v1").codec_path("crate::api::codec::Codec");
    Ok(builder.compile_fds_with_config(api.file_descriptor_set(), config())?)
}
