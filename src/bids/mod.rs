//! Pooled rates and bids for ad keywords, or for any table of counts in groups.
//!
//! ```
//! use banditd::bids::{Account, Columns, Options, Target};
//!
//! let report = "Ad group,Keyword,Clicks,Conversions\n\
//!               Sea,sea kayak,1393,61\n\
//!               Sea,touring kayak,212,7\n\
//!               Sea,folding kayak,3,0\n";
//! let account = Account::read(report, &Columns::default())?;
//! let options = Options { target: Some(Target::Cpa(10.0)), ..Options::default() };
//! let fit = account.fit(&options)?;
//!
//! // Three clicks without a conversion say little, so the keyword stays near its group.
//! let folding = &fit.keywords[2];
//! assert!(folding.rate > 0.03 && folding.own_data_weight < 0.1);
//! assert_eq!(folding.estimated_bid, Some(folding.rate_at_confidence * 10.0));
//! # Ok::<(), banditd::Error>(())
//! ```

mod account;
mod columns;
mod days;
mod fit;
mod headings;
mod keyword;
mod listing;
mod multilevel;
mod output;
mod page;
mod platform;
mod pricing;
mod rules;
mod upload;
mod view;

pub use crate::table::{Decimal, Reading, read_table};
pub use account::{Account, Fit};
pub use columns::Columns;
pub use fit::{Estimate, Options, Pooling, Target};
pub use keyword::{Keyword, Status};
pub use platform::{Currency, Platform};
pub use rules::{Budget, Rule, Rules};
