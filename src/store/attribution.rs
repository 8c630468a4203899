//! A transaction as the rules of attribution see it.

use super::schema::{Record, keys};
use super::{Event, Transaction};
use crate::attribution::{
    Assignment, AssignmentKey, AttributionState, AttributionStore, Impression, Link, Ranking,
    UnitHash, VisitorEvent,
};
use crate::base::{Result, Shard, Timestamp, Uid};
use crate::counts::Count;

impl AttributionStore for Transaction<'_> {
    fn assignment(&mut self, key: AssignmentKey) -> Result<Option<Assignment>> {
        self.get(&keys::assignment(key))
    }

    fn assignments(&mut self, unit: UnitHash) -> Result<Vec<(AssignmentKey, Assignment)>> {
        let records = self.get_all(&keys::assignments(unit))?.into_iter();
        let records = records.filter_map(|(key, bytes)| Some((key.assignment()?, bytes)));
        records.map(|(key, bytes)| Ok((key, Assignment::decode(&bytes)?))).collect()
    }

    /// It is a new decision, so it takes no unknown field from the one that it replaces.
    fn put_assignment(&mut self, key: AssignmentKey, assignment: &Assignment) {
        self.put_bytes(keys::assignment(key).raw, assignment.encode());
    }

    fn copy_assignment(&mut self, from: AssignmentKey, to: AssignmentKey) -> Result<()> {
        if let Some(bytes) = self.get_bytes(&keys::assignment(from).raw)? {
            self.put_bytes(keys::assignment(to).raw, bytes);
        }
        Ok(())
    }

    fn delete_assignment(&mut self, key: AssignmentKey) {
        self.delete(keys::assignment(key).raw);
    }

    fn ranking(&mut self, key: AssignmentKey) -> Result<Option<Ranking>> {
        self.get(&keys::ranking(key))
    }

    fn put_ranking(&mut self, key: AssignmentKey, ranking: &Ranking) {
        self.put_bytes(keys::ranking(key).raw, ranking.encode());
    }

    fn delete_rankings(&mut self, unit: UnitHash) -> Result<()> {
        self.get_all(&keys::rankings(unit))
            .map(|records| records.into_iter().for_each(|(key, _)| self.delete(key)))
    }

    fn state(&mut self, experiment: Uid, impression: &Impression) -> Result<AttributionState> {
        let stored = self.get(&keys::attribution_state(impression))?;
        Ok(stored.unwrap_or_else(|| AttributionState::new(experiment, impression)))
    }

    fn put_state(&mut self, impression: &Impression, state: &AttributionState) -> Result<()> {
        self.put(keys::attribution_state(impression), state)
    }

    fn link(&mut self, unit: UnitHash) -> Result<Option<Link>> {
        self.get(&keys::link(unit))
    }

    fn put_link(&mut self, unit: UnitHash, link: &Link) -> Result<()> {
        self.put(keys::link(unit), link)
    }

    fn delete_link(&mut self, unit: UnitHash) {
        self.delete(keys::link(unit).raw);
    }

    fn note_forgotten(&mut self, unit: UnitHash, now: Timestamp) -> Result<()> {
        self.put(keys::forgotten(unit), &now)
    }

    fn keep_event(&mut self, shard: Shard, experiment: Uid, event: &VisitorEvent) {
        self.put_bytes(keys::visitor_event(experiment, shard, 0).raw, event.encode());
    }

    fn import(&mut self, experiment: Uid, import_id: &str) -> Result<Option<[u8; 32]>> {
        self.get(&keys::import(experiment, import_id))
    }

    fn imported(&mut self, experiment: Uid, like: &Count) -> Result<Vec<Count>> {
        Ok(self.get(&keys::imported(experiment, like))?.unwrap_or_default())
    }

    fn put_imported(&mut self, experiment: Uid, like: &Count, counts: Vec<Count>) -> Result<()> {
        self.put(keys::imported(experiment, like), &counts)
    }

    fn put_import(&mut self, experiment: Uid, import_id: &str, digest: [u8; 32]) -> Result<()> {
        self.put(keys::import(experiment, import_id), &digest)
    }

    fn count(&mut self, shard: Shard, experiment: Uid, count: Count) {
        self.log(shard, Event::Counted(experiment, count));
    }
}
