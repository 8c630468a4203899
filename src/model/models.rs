//! The fits that take too long to be made for each refit or report.

use std::sync::Arc;

use super::{AttributeModel, CurrentModels};

#[derive(Clone, Debug, Default)]
pub struct Models {
    pub segments: Option<CurrentModels>,
    pub attributes: Option<Arc<AttributeModel>>,
}
