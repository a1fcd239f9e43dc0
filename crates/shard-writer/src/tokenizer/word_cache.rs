//! One thread's cache from words to their ids. Most words of a corpus have come before, so this is most of the speed.
//!
//! The library has a cache too, which is asked when this one misses. That one is small, holds three ids in
//! a slot, and waits for memory on each word. This one prefetches the slots of a batch of words first.

use std::io;

use memmap2::MmapMut;
use shard_reader::internal::prefetch;
use tk_encode::pipeline::{PipelineToken, Span};
use xxhash_rust::xxh3::xxh3_128;

/// The slots of a thread's cache, which make 8 MiB. Twice as many gain about 1%.
pub(super) const SLOTS: usize = 1 << 17;
/// Words whose slots are prefetched before the first is read.
const BATCH: usize = 64;
/// Longer words, in bytes, seldom come again. With no pre-tokenizer, a whole document is one word.
const LONGEST_WORD: usize = 256;

/// A word of up to 15 bytes, with its length plus one in the last byte. For a longer word, 120 bits of a hash.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key(u128);

impl Key {
    /// For words that are never stored, so no slot has it. An empty slot has zero.
    const TOO_LONG: Self = Self(0xFE << 120);

    /// The same as [`Key::of`], with no branch on the length of a short word.
    #[inline(always)]
    fn in_text(text: &[u8], word: Span) -> Self {
        /// For each length, the bits that belong to the word, and the last byte.
        static PATTERNS: [[u128; 2]; 16] = {
            let (mut patterns, mut len) = ([[0; 2]; 16], 0);
            while len < 16 {
                patterns[len] = [(1 << (8 * len)) - 1, (len as u128 + 1) << 120];
                len += 1;
            }
            patterns
        };
        let (start, len) = (word.start as usize, word.end.wrapping_sub(word.start) as usize);
        match (text.get(start..start + 16).and_then(<[u8]>::as_array), PATTERNS.get(len)) {
            (Some(&bytes), Some([bits, last])) => Self(u128::from_le_bytes(bytes) & bits | last),
            _ => Self::of(&text[word.range()]),
        }
    }

    #[cold]
    fn of(word: &[u8]) -> Self {
        match word.len() {
            ..16 => {
                let mut bytes = [0; 16];
                bytes[..word.len()].copy_from_slice(word);
                bytes[15] = word.len() as u8 + 1;
                Self(u128::from_le_bytes(bytes))
            }
            16..=LONGEST_WORD => Self(xxh3_128(word) | 0xFF << 120),
            _ => Self::TOO_LONG,
        }
    }

    /// Which of `slots` slots is this key's. A newer word replaces the one that is there.
    #[inline(always)]
    fn slot(self, slots: usize) -> usize {
        let folded = (self.0 as u64) ^ ((self.0 >> 64) as u64).wrapping_mul(0xC2B2_AE3D_27D4_EB4F);
        ((u128::from(folded.wrapping_mul(0x9E37_79B9_7F4A_7C15)) * slots as u128) >> 64) as usize
    }

    #[inline(always)]
    fn is_in(self, slot: &Slot) -> bool {
        slot[..COUNT] == bytemuck::cast::<_, [u32; COUNT]>(self.0)
    }
}

/// One cache line: a key, the number of ids, and the ids. If they do not fit, the first says where they
/// are in [`WordCache::spilled`].
type Slot = [u32; 16];
const COUNT: usize = 4;
const IDS: usize = 5;

fn is_spilled(slot: &Slot) -> bool {
    slot[COUNT] as usize > slot[IDS..].len()
}

pub(super) struct WordCache {
    /// A map, so that it can have huge pages, which spare the lookups their TLB misses.
    slots: MmapMut,
    /// The ids that do not fit in their slots. It is emptied at four ids for each slot.
    spilled: Vec<u32>,
    missed: Vec<PipelineToken>,
}

impl WordCache {
    pub fn new(slots: usize) -> io::Result<Self> {
        let slots = MmapMut::map_anon(slots * size_of::<Slot>())?;
        // This is only advice, which a system without huge pages refuses.
        #[cfg(target_os = "linux")]
        drop(slots.advise(memmap2::Advice::HugePage));
        Ok(Self { slots, spilled: Vec::new(), missed: Vec::new() })
    }

    /// Appends the ids of the `words` of `text` to `out`. `tokenize` is called for those that are not cached.
    #[inline(never)]
    pub fn encode(
        &mut self,
        text: &str,
        words: &[Span],
        out: &mut Vec<u32>,
        mut tokenize: impl FnMut(&str, &mut Vec<PipelineToken>) -> tk_encode::Result<()>,
    ) -> tk_encode::Result<()> {
        let slots: &mut [Slot] = bytemuck::cast_slice_mut(&mut self.slots);
        let mut places = [(Key::TOO_LONG, 0); BATCH];
        for batch in words.chunks(BATCH) {
            for (place, &word) in places.iter_mut().zip(batch) {
                let key = Key::in_text(text.as_bytes(), word);
                *place = (key, key.slot(slots.len()));
                prefetch(slots.as_ptr().wrapping_add(place.1).addr());
            }
            for (&(key, at), word) in places.iter().zip(batch) {
                let slot = &slots[at];
                if !key.is_in(slot) {
                    std::hint::cold_path();
                    self.missed.clear();
                    tokenize(&text[word.range()], &mut self.missed)?;
                    let ids = PipelineToken::cast_slice(&self.missed);
                    out.extend_from_slice(ids);
                    store(slots, &mut self.spilled, key, ids);
                } else if is_spilled(slot) {
                    out.extend_from_slice(&self.spilled[slot[IDS] as usize..][..slot[COUNT] as usize]);
                } else {
                    // A copy of fixed size needs no branch on the count.
                    let len = out.len() + slot[COUNT] as usize;
                    out.extend_from_slice(&slot[IDS..]);
                    out.truncate(len);
                }
            }
        }
        Ok(())
    }
}

fn store(slots: &mut [Slot], spilled: &mut Vec<u32>, key: Key, ids: &[u32]) {
    if key == Key::TOO_LONG {
        return;
    }
    let mut slot = Slot::default();
    slot[..COUNT].copy_from_slice(&bytemuck::cast::<_, [u32; COUNT]>(key.0));
    slot[COUNT] = ids.len() as u32;
    if is_spilled(&slot) {
        if spilled.len() >= 4 * slots.len() {
            slots.iter_mut().filter(|slot| is_spilled(slot)).for_each(|slot| *slot = Slot::default());
            spilled.clear();
        }
        slot[IDS] = spilled.len() as u32;
        spilled.extend_from_slice(ids);
    } else {
        slot[IDS..][..ids.len()].copy_from_slice(ids);
    }
    slots[key.slot(slots.len())] = slot;
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// A stand-in for a model: an id for each byte that is not `b`, which also depends on the word's length.
    fn ids_of(word: &str) -> impl Iterator<Item = u32> {
        word.bytes().filter(|&byte| byte != b'b').map(|byte| u32::from(byte) + 256 * word.len() as u32)
    }

    /// Encodes `words` as one text. Returns the ids, and how many words were not cached.
    fn encode(cache: &mut WordCache, words: &[&str]) -> (Vec<u32>, usize) {
        let (mut end, mut ids, mut misses) = (0, Vec::new(), 0);
        let span = |word: &&str| {
            end += word.len() as u32;
            Span { start: end - word.len() as u32, end }
        };
        let spans: Vec<_> = words.iter().map(span).collect();
        let tokenize = |word: &str, out: &mut Vec<PipelineToken>| {
            misses += 1;
            out.extend(ids_of(word).map(PipelineToken::from));
            Ok(())
        };
        cache.encode(&words.concat(), &spans, &mut ids, tokenize).unwrap();
        (ids, misses)
    }

    #[test]
    fn the_ids_are_those_of_the_model_whatever_is_replaced_or_spilled() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let lengths = (0..40).chain(LONGEST_WORD - 1..LONGEST_WORD + 3).cycle().take(300);
        let word = |len| (0..len).map(|_| ['a', 'b', '\0'][random.random_range(0..3)]).collect::<String>();
        let known: Vec<_> = lengths.map(word).collect();
        for slots in [1, 7, 64, 4096] {
            let mut cache = WordCache::new(slots).unwrap();
            for count in 0..200 {
                let words: Vec<_> =
                    (0..count).map(|_| &*known[random.random_range(0..known.len())]).collect();
                let expected: Vec<_> = words.iter().flat_map(|word| ids_of(word)).collect();
                assert_eq!(encode(&mut cache, &words).0, expected, "{slots} slots, {words:?}");
            }
            assert!(cache.spilled.len() < 4 * slots + LONGEST_WORD);
        }
    }

    #[test]
    fn a_word_is_tokenized_once_wherever_it_stands_in_the_text() {
        let long = "a".repeat(LONGEST_WORD);
        let words = ["a", "a\0", &long, "a\0", &long, "a"];
        assert_eq!(encode(&mut WordCache::new(4096).unwrap(), &words).1, 3);
    }
}
