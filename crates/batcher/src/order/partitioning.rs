//! Shares an epoch among partitions, so that each worker or rank reads one contiguous part of it.
//!
//! The orders `partitioned` and `block` first put an epoch's samples into a list. Positions then go to the
//! partitions in turn, `run_length` at a time. Each partition reads its own range of the list from front to
//! back. That range is exactly as long as the number of the epoch's positions that go to the partition.
//!
//! With 2 partitions, a `run_length` of 2 and an epoch of 7 samples:
//!
//! ```text
//! position           0  1  2  3  4  5  6
//! partition          0  0  1  1  0  0  1      partition 0 reads 0..4 of the list,
//! index in the list  0  1  4  5  2  3  6      and partition 1 reads 4..7
//! ```
//!
//! Below, `epoch` is always the range of the source's positions that make up one epoch.

use std::ops::Range;

use crate::bisect::first_where;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Partitioning {
    pub partitions: u64,
    pub run_length: u64,
}

impl Partitioning {
    /// The number of positions after which every partition has had one turn.
    fn cycle(self) -> u64 {
        self.partitions * self.run_length
    }

    /// How many positions before `end` go to the partitions before `partition`.
    fn count_below(self, partition: u64, end: u64) -> u64 {
        let per_cycle = partition * self.run_length;
        end / self.cycle() * per_cycle + (end % self.cycle()).min(per_cycle)
    }

    /// How many positions before `end` go to `partition`.
    fn count_in(self, partition: u64, end: u64) -> u64 {
        self.count_below(partition + 1, end) - self.count_below(partition, end)
    }

    fn first_index(self, epoch: &Range<u64>, partition: u64) -> u64 {
        self.count_below(partition, epoch.end) - self.count_below(partition, epoch.start)
    }

    pub fn partition_of_position(self, position: u64) -> u64 {
        position / self.run_length % self.partitions
    }

    pub fn partition_of_index(self, epoch: &Range<u64>, index: u64) -> u64 {
        first_where(0..self.partitions, |partition| self.first_index(epoch, partition + 1) > index)
    }

    /// The range of the epoch's list that `partition` reads.
    pub fn indexes(self, epoch: &Range<u64>, partition: u64) -> Range<u64> {
        self.first_index(epoch, partition)..self.first_index(epoch, partition + 1)
    }

    /// The index in the epoch's list that `position` reads.
    pub fn index(self, epoch: &Range<u64>, position: u64) -> u64 {
        let partition = self.partition_of_position(position);
        let already_read = self.count_in(partition, position) - self.count_in(partition, epoch.start);
        self.first_index(epoch, partition) + already_read
    }

    /// The position at which `partition` reads `index`. For the index just past the partition's range, that
    /// is the partition's first position after this epoch.
    pub fn position(self, epoch: &Range<u64>, partition: u64, index: u64) -> u64 {
        let nth = self.count_in(partition, epoch.start) + index - self.first_index(epoch, partition);
        nth / self.run_length * self.cycle() + partition * self.run_length + nth % self.run_length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_in_the_module_docs_holds() {
        let partitioning = Partitioning { partitions: 2, run_length: 2 };
        let indexes: Vec<_> = (0..7).map(|position| partitioning.index(&(0..7), position)).collect();
        assert_eq!(indexes, [0, 1, 4, 5, 2, 3, 6]);
        assert_eq!([0, 1].map(|partition| partitioning.indexes(&(0..7), partition)), [0..4, 4..7]);
    }
}
