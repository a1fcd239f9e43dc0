//! Deals positions to partitions in runs, like cards: position `i` goes to `(i / run) % partitions`.
//!
//! Each epoch's list of samples is cut into one stretch per partition, as long as the number of that
//! epoch's positions that the partition is dealt. A *slot* is an index into that list.

use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Deal {
    pub partitions: u64,
    pub run: u64,
}

impl Deal {
    fn round(self) -> u64 {
        self.partitions * self.run
    }

    /// Positions before `end` that go to partitions before `partition`.
    fn below(self, partition: u64, end: u64) -> u64 {
        end / self.round() * partition * self.run + (end % self.round()).min(partition * self.run)
    }

    /// Positions before `end` that go to `partition`.
    fn dealt(self, partition: u64, end: u64) -> u64 {
        self.below(partition + 1, end) - self.below(partition, end)
    }

    fn stretch_start(self, epoch: &Range<u64>, partition: u64) -> u64 {
        self.below(partition, epoch.end) - self.below(partition, epoch.start)
    }

    pub fn partition(self, position: u64) -> u64 {
        position / self.run % self.partitions
    }

    pub fn stretch(self, epoch: &Range<u64>, partition: u64) -> Range<u64> {
        self.stretch_start(epoch, partition)..self.stretch_start(epoch, partition + 1)
    }

    pub fn slot(self, epoch: &Range<u64>, position: u64) -> u64 {
        let partition = self.partition(position);
        self.stretch_start(epoch, partition) + self.dealt(partition, position)
            - self.dealt(partition, epoch.start)
    }

    /// The partition whose stretch holds `slot`.
    pub fn owner(self, epoch: &Range<u64>, slot: u64) -> u64 {
        crate::pace::first(0..self.partitions, |partition| self.stretch_start(epoch, partition + 1) > slot)
    }

    /// The position that reads `slot`. The slot just past the stretch gives the partition's next position.
    pub fn position(self, epoch: &Range<u64>, partition: u64, slot: u64) -> u64 {
        let nth = self.dealt(partition, epoch.start) + slot - self.stretch_start(epoch, partition);
        nth / self.run * self.round() + partition * self.run + nth % self.run
    }
}
