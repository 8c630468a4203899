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
    let (mut config, mut files) = (config(), api.file_descriptor_set());
    derive_json(&mut config);
    // `src/api/attribute.rs` says why these maps are lists.
    for message in files.file.iter_mut().flat_map(|file| &mut file.message_type) {
        if let name @ ("ChooseRequest" | "RankRequest") = message.name() {
            config.extern_path(
                format!(".banditd.v1.{name}.AttributesEntry"),
                "crate::api::proto::Attribute",
            );
            message.nested_type.clear();
        }
    }
    Ok(builder.compile_fds_with_config(files, config)?)
}

/// The messages of decisions get serde's traits, since reflection would take longer than a choice does.
fn derive_json(config: &mut tonic_prost_build::Config) {
    let path = |name: &str| format!(".banditd.v1.{name}");
    for call in ["Choose", "Rank", "Expose", "Reward", "Refund", "LinkUnits"] {
        config.message_attribute(path(&format!("{call}Request")), r#"#[derive(serde::Deserialize)] #[serde(default, rename_all = "camelCase", deny_unknown_fields)]"#);
    }
    let responses = [
        "Choose",
        "Rank",
        "Expose",
        "Reward",
        "Refund",
        "LinkUnits",
        "BatchChoose",
        "BatchExpose",
        "BatchReward",
    ]
    .map(|call| format!("{call}Response"));
    let parts = ["ChooseResult", "ExposeResult", "RewardResult", "Credit", "Error"];
    for name in responses.iter().map(String::as_str).chain(parts) {
        config.type_attribute(
            path(name),
            r#"#[derive(serde::Serialize)] #[serde(rename_all = "camelCase")]"#,
        );
    }
    let if_set = r#"skip_serializing_if = "Option::is_none""#;
    let outcome = r#"serialize_with = "crate::api::json_fields::outcome""#;
    let object = r#"deserialize_with = "crate::api::attribute::from_object""#;
    for (field, attribute) in [
        ("ChooseRequest.attributes", object),
        ("RankRequest.attributes", object),
        ("RewardRequest.event_time", "skip"),
        ("ChooseResponse.payload", if_set),
        ("ChooseResponse.payload", r#"serialize_with = "crate::api::json_fields::payload""#),
        ("ChooseResponse.reason", r#"serialize_with = "crate::api::json_fields::reason""#),
        ("ChooseResponse.for_holdout", if_set),
        ("ChooseResponse.propensity", if_set),
        ("ExposeResponse.outcome", outcome),
        ("Credit.outcome", outcome),
    ] {
        config.field_attribute(path(field), format!("#[serde({attribute})]"));
    }
    // A message that has only a oneof is written as that. The relative paths leave its members out.
    for name in ["ChooseResult", "ExposeResult", "RewardResult"] {
        config.field_attribute(format!("{name}.result"), "#[serde(flatten)]");
    }
}
