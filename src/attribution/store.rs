//! What the rules need of a store.

use super::{
    Assignment, AssignmentKey, AttributionState, Impression, Link, Ranking, UnitHash, VisitorEvent,
};
use crate::base::{Result, Shard, Timestamp, Uid};
use crate::counts::Count;

/// One transaction. It is atomic within each shard, and shards commit in the order in which they
/// were last written to. A rule that spans shards orders its writes so that a retry completes it.
pub trait AttributionStore {
    fn assignment(&mut self, key: AssignmentKey) -> Result<Option<Assignment>>;
    /// Ordered by experiment.
    fn assignments(&mut self, unit: UnitHash) -> Result<Vec<(AssignmentKey, Assignment)>>;
    fn put_assignment(&mut self, key: AssignmentKey, assignment: &Assignment);
    fn copy_assignment(&mut self, from: AssignmentKey, to: AssignmentKey) -> Result<()>;
    fn delete_assignment(&mut self, key: AssignmentKey);

    fn ranking(&mut self, key: AssignmentKey) -> Result<Option<Ranking>>;
    fn put_ranking(&mut self, key: AssignmentKey, ranking: &Ranking);
    fn delete_rankings(&mut self, unit: UnitHash) -> Result<()>;

    /// The stored state, or a new one if nothing has happened to the impression yet.
    fn state(&mut self, experiment: Uid, impression: &Impression) -> Result<AttributionState>;
    fn put_state(&mut self, impression: &Impression, state: &AttributionState) -> Result<()>;

    fn link(&mut self, unit: UnitHash) -> Result<Option<Link>>;
    fn put_link(&mut self, unit: UnitHash, link: &Link) -> Result<()>;
    fn delete_link(&mut self, unit: UnitHash);

    /// Has the events that the unit has caused until `now` erased.
    fn note_forgotten(&mut self, unit: UnitHash, now: Timestamp) -> Result<()>;

    /// The digest of the rows that were imported under `import_id`.
    fn import(&mut self, experiment: Uid, import_id: &str) -> Result<Option<[u8; 32]>>;
    fn put_import(&mut self, experiment: Uid, import_id: &str, digest: [u8; 32]) -> Result<()>;
    /// What has been imported for the time, the metric and the segment of `like`.
    fn imported(&mut self, experiment: Uid, like: &Count) -> Result<Vec<Count>>;
    fn put_imported(&mut self, experiment: Uid, like: &Count, counts: Vec<Count>) -> Result<()>;

    /// Adds to an experiment's counts, atomically with the writes to `shard`.
    fn count(&mut self, shard: Shard, experiment: Uid, count: Count);
    fn keep_event(&mut self, shard: Shard, experiment: Uid, event: &VisitorEvent);
}
