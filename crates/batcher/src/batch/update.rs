//! The batches that make one optimizer step on one rank.

use checkpoint::Checkpoint;

use crate::batch::Batch;
use crate::element::Element;

/// This rank's batches of one update, in order. There is at least one.
#[derive(Debug)]
pub struct Update<T: Element = i64> {
    pub(crate) batches: Vec<Batch<T>>,
}

impl<T: Element> Update<T> {
    /// Its number. Updates count from 0, and go on counting across resumes.
    pub fn update(&self) -> u64 {
        self.batches[0].update()
    }

    /// Its batches.
    pub fn batches(&self) -> &[Batch<T>] {
        &self.batches
    }

    /// How many targets of all its batches are not ignored. Divide each batch's summed loss by it, so that every target
    /// has the same weight. It can be 0.
    pub fn target_count(&self) -> usize {
        self.batches.iter().map(Batch::target_count).sum()
    }

    /// The state just after this update; see [`Batch::checkpoint`].
    pub fn checkpoint(&self) -> Checkpoint {
        self.batches[self.batches.len() - 1].checkpoint()
    }
}

impl<T: Element> IntoIterator for Update<T> {
    type Item = Batch<T>;
    type IntoIter = std::vec::IntoIter<Batch<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.batches.into_iter()
    }
}

impl<'a, T: Element> IntoIterator for &'a Update<T> {
    type Item = &'a Batch<T>;
    type IntoIter = std::slice::Iter<'a, Batch<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.batches.iter()
    }
}
