//! The wire: who may call, and the translation between its formats and the engine's types.

pub mod access;
mod admission;
mod backups;
mod codec;
mod connect;
mod context;
mod decisions;
mod experiments;
pub mod json;
pub mod keys;
mod mask;
mod message;
pub mod metrics;
pub mod ofrep;
pub mod proto;
mod rpc;
mod status;
mod wire;

pub use admission::{Admission, BrowserRules};
pub use context::Api;
pub use message::{Request, Response, respond};
pub use rpc::{Audience, Rpc};
pub use status::http_status;
