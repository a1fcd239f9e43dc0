//! A list of numbers in few bytes, for the parts of a checkpoint that can be long.

use serde::{Deserialize, Serialize};

/// Each number is little-endian, and has as many bytes as the largest one needs. bincode would give 9 bytes to any
/// number past 2^32.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packed {
    width: u8,
    bytes: Vec<u8>,
}

impl Packed {
    /// The numbers, or `None` if the bytes are not a whole number of them.
    pub fn unpack(&self) -> Option<Vec<u64>> {
        let width = usize::from(self.width);
        let number = |bytes: &[u8]| bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
        ((1..=8).contains(&width) && self.bytes.len().is_multiple_of(width))
            .then(|| self.bytes.chunks(width).map(number).collect())
    }
}

impl FromIterator<u64> for Packed {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let numbers = Vec::from_iter(numbers);
        let width = numbers.iter().fold(1, |bits, number| bits | number).ilog2() as usize / 8 + 1;
        let bytes = numbers.iter().flat_map(|number| number.to_le_bytes().into_iter().take(width)).collect();
        Self { width: width as u8, bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_take_the_width_of_the_largest_and_come_back() {
        for (numbers, len) in [(vec![], 0), (vec![0, 255], 2), (vec![256, 1], 4), (vec![7, u64::MAX], 16)] {
            let packed = Packed::from_iter(numbers.clone());
            assert_eq!((packed.bytes.len(), packed.unpack()), (len, Some(numbers)));
        }
        for (width, len) in [(0, 0), (9, 9), (2, 3)] {
            assert_eq!(Packed { width, bytes: vec![1; len] }.unpack(), None);
        }
    }
}
