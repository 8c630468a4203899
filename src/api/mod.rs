//! The wire: who may call, and the translation between its formats and the engine's types.

pub mod access;
mod admission;
mod attribute;
mod backups;
mod bounds;
mod calls;
mod codec;
mod connect;
mod context;
mod decisions;
mod experiments;
pub mod json;
mod json_fields;
pub mod keys;
mod mask;
mod message;
pub mod metrics;
pub mod ofrep;
mod packing;
pub mod proto;
mod rpc;
mod standard;
mod status;
mod stream;
mod wire;

pub use admission::{Admission, BrowserRules, Purpose, subscriber};
pub use context::Api;
pub use message::{Request, Response, respond};
pub use rpc::{Audience, Rpc};
pub use standard::StandardServices;
pub use status::http_status;
