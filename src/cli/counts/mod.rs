//! Counts in files: `import`, `export` and `compare`.

mod columns;
mod compare;
mod export;
mod file;
mod import;
mod users;

pub use compare::Compare;
pub use export::Export;
pub use import::Import;
