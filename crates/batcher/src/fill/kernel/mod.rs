//! The copy loop, which turns stored tokens into ids and targets in one pass.
//!
//! It does not check tokens one by one. It keeps the largest, and the caller takes a slower path if that is out of
//! range. Small changes here can stop the compiler from vectorising, so measure any change with
//! `cargo bench --bench recipes`.

use std::array::from_fn;
use std::hint::select_unpredictable;
use std::ops::Range;

use bytemuck::cast_slice_mut;
use shard_reader::Dtype;
use shard_reader::internal::PADDING;

use crate::element::Element;
use crate::fill::cpu::{CACHE_LINE, Cpu};
use crate::fill::prefetch::Prefetcher;
use crate::fill::rules::TokenRules;
use crate::fill::stored::Stored;

/// Tokens are handled this many at a time, which is as many as fit in the registers. The loop is limited by its
/// stores, so spilling a register to memory would slow it down.
const GROUP: usize = 16;

/// The stored tokens of a span, or of the part of it that lies in one record. There is at least one.
///
/// Each token but the last becomes an id, and the token after it becomes its target.
#[derive(Clone, Copy, Default)]
pub(super) struct Part<'a> {
    pub tokens: &'a [u8],
    /// For each token but the first, 1 if it is trained on and else 0. A plain kernel does not look at them.
    pub flags: &'a [u8],
    /// Where its first id goes.
    pub slot: usize,
    /// Whether its first token is also the target of the last token of the part before. Only for a plain kernel.
    pub continues_span: bool,
    /// Whether its last token is an id too, whose target is ignored.
    pub ends_with_id: bool,
}

/// The copy loop for one stored type, with only the steps that some data needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Kernel {
    dtype: Dtype,
    applies_flags: bool,
    replaces_padding: bool,
}

impl Kernel {
    /// It does every step, on tokens that have been decoded to `i64`.
    pub const GENERAL: Self = Self { dtype: Dtype::I64, applies_flags: true, replaces_padding: true };

    /// `None` for rare combinations, which go through [`GENERAL`](Self::GENERAL). Each kernel is compiled for every
    /// output width and vector width, so there are few.
    #[inline]
    pub fn of(dtype: Dtype, has_mask: bool, expects_padding: bool) -> Option<Self> {
        let replaces_padding = expects_padding && is_signed(dtype) || has_mask && dtype == Dtype::I64;
        let exists = match dtype.size() {
            _ if replaces_padding => dtype.size() >= 4,
            1 | 8 => !has_mask,
            _ => true,
        };
        exists.then_some(Self { dtype, applies_flags: has_mask || replaces_padding, replaces_padding })
    }

    pub fn is_plain(self) -> bool {
        !self.applies_flags
    }

    pub fn replaces_padding(self) -> bool {
        self.replaces_padding
    }

    pub fn dtype(self) -> Dtype {
        self.dtype
    }

    /// Copies `parts`. It returns false if it met a token or a flag that it cannot handle, and the output is then wrong.
    pub fn run<T: Element>(
        self,
        cpu: Cpu,
        rules: &TokenRules<T>,
        parts: &[Part<'_>],
        prefetcher: &mut Prefetcher<'_>,
        ids: &mut [T],
        targets: &mut [T],
    ) -> bool {
        let largest = if size_of::<T>() == size_of::<i64>() {
            self.copy_to_i64(
                cpu,
                Fill::of(rules),
                parts,
                prefetcher,
                cast_slice_mut(ids),
                cast_slice_mut(targets),
            )
        } else {
            self.copy_to_u32(
                cpu,
                Fill::of(rules),
                parts,
                prefetcher,
                cast_slice_mut(ids),
                cast_slice_mut(targets),
            )
        };
        // Tokens are copied as if they were unsigned, so a negative one is larger than its type allows.
        largest < rules.token_limit && largest <= *self.dtype.value_range().end() as u64
    }

    /// These two are not generic, so the loops are compiled once, here, and not again in every crate that uses a loader.
    #[inline(never)]
    fn copy_to_i64(
        self,
        cpu: Cpu,
        fill: Fill<i64>,
        parts: &[Part<'_>],
        prefetcher: &mut Prefetcher<'_>,
        ids: &mut [i64],
        targets: &mut [i64],
    ) -> u64 {
        self.copy(cpu, fill, parts, prefetcher, ids, targets)
    }

    /// It serves `i32` too, which has the same bits.
    #[inline(never)]
    fn copy_to_u32(
        self,
        cpu: Cpu,
        fill: Fill<u32>,
        parts: &[Part<'_>],
        prefetcher: &mut Prefetcher<'_>,
        ids: &mut [u32],
        targets: &mut [u32],
    ) -> u64 {
        self.copy(cpu, fill, parts, prefetcher, ids, targets)
    }

    /// Returns what [`copy_parts`] does.
    #[inline(always)]
    fn copy<T: Element>(
        self,
        cpu: Cpu,
        fill: Fill<T>,
        parts: &[Part<'_>],
        prefetcher: &mut Prefetcher<'_>,
        ids: &mut [T],
        targets: &mut [T],
    ) -> u64 {
        macro_rules! copy_as {
            ($stored:ty, flags = $flags:literal, padding = $padding:literal) => {
                cpu.run(
                    #[inline(always)]
                    || {
                        copy_parts::<$stored, T, { size_of::<$stored>() }, $flags, $padding>(
                            fill, parts, prefetcher, ids, targets,
                        )
                    },
                )
            };
        }
        match (self.dtype.size(), self.applies_flags, self.replaces_padding) {
            (1, ..) => copy_as!(u8, flags = false, padding = false),
            (2, false, _) => copy_as!(u16, flags = false, padding = false),
            (2, true, _) => copy_as!(u16, flags = true, padding = false),
            (4, false, _) => copy_as!(u32, flags = false, padding = false),
            (4, true, false) => copy_as!(u32, flags = true, padding = false),
            (4, true, true) => copy_as!(u32, flags = true, padding = true),
            (_, false, _) => copy_as!(u64, flags = false, padding = false),
            (_, true, _) => copy_as!(u64, flags = true, padding = true),
        }
    }
}

fn is_signed(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64)
}

/// What stands for a token that is left out.
#[derive(Clone, Copy)]
struct Fill<T> {
    pad_id: T,
    ignore_index: T,
}

impl<T: Element> Fill<T> {
    fn of<U: Element>(rules: &TokenRules<U>) -> Self {
        let [pad_id, ignore_index] =
            [rules.pad_id, rules.ignore_index].map(|value| T::wrap(value.into() as u64));
        Self { pad_id, ignore_index }
    }
}

/// Returns the largest token that is not replaced as padding, or `u64::MAX` if a flag is above 1.
#[inline(always)]
fn copy_parts<S: Stored<WIDTH>, T: Element, const WIDTH: usize, const FLAGS: bool, const PADDED: bool>(
    fill: Fill<T>,
    parts: &[Part<'_>],
    shared_prefetcher: &mut Prefetcher<'_>,
    all_ids: &mut [T],
    all_targets: &mut [T],
) -> u64 {
    // A copy of its own can stay in registers.
    let mut prefetcher = *shared_prefetcher;
    let mut largest_in_lane = [S::default(); GROUP];
    let (mut largest, mut last_token, mut flag_bits) = (S::default(), S::default(), 0);
    for part in parts {
        let tokens = part.tokens.as_chunks::<WIDTH>().0;
        let count = tokens.len() - 1;
        if part.continues_span {
            all_ids[part.slot - 1] = T::wrap(last_token.into());
            all_targets[part.slot - 1] = T::wrap(S::load(tokens[0]).into());
        }
        let mut slots = Slots::<S, T, WIDTH, FLAGS, PADDED> {
            fill,
            tokens: &tokens[..count],
            // `black_box` hides that the two slices overlap. Otherwise the compiler loads the tokens once and
            // shuffles them, which is slower than loading them twice.
            next_tokens: &std::hint::black_box(&tokens[1..])[..count],
            flags: if FLAGS { &part.flags[..count] } else { &[] },
            ids: &mut all_ids[part.slot..][..count],
            targets: &mut all_targets[part.slot..][..count],
            stored: std::marker::PhantomData,
        };
        prefetcher.start_part(part.tokens.len());
        if count < GROUP {
            slots.copy(
                0..count,
                #[inline(always)]
                |[token]| largest = largest.max(token),
            );
        } else {
            // Groups start where the output reaches a cache line, so that no store straddles two. The first and the
            // last group overlap their neighbours, which is quicker than copying one slot at a time.
            let start = part.slot.wrapping_neg() % (CACHE_LINE / size_of::<T>());
            let end = count - (count - start) % GROUP;
            let first = 0..if start == 0 { 0 } else { GROUP };
            let last = if end == count { count } else { count - GROUP }..count;
            for range in [first, start..end, last] {
                slots.copy(
                    range,
                    #[inline(always)]
                    |group: [S; GROUP]| {
                        prefetcher.advance::<FLAGS>(GROUP, WIDTH);
                        largest_in_lane = from_fn(|lane| largest_in_lane[lane].max(group[lane]));
                    },
                );
            }
        }
        prefetcher.end_part::<FLAGS>(WIDTH);
        flag_bits |= slots.flags.iter().fold(0, |bits, flag| bits | flag);

        last_token = S::load(tokens[count]);
        let is_padding = PADDED && last_token == S::truncate(PADDING);
        if !is_padding {
            largest = largest.max(last_token);
        }
        if part.ends_with_id {
            all_ids[part.slot + count] = if is_padding { fill.pad_id } else { T::wrap(last_token.into()) };
            all_targets[part.slot + count] = fill.ignore_index;
        }
    }
    *shared_prefetcher = prefetcher;
    if flag_bits > 1 { u64::MAX } else { largest_in_lane.into_iter().fold(largest, S::max).into() }
}

/// The inputs and the outputs of one part, each with an element for every slot.
struct Slots<'a, S, T, const WIDTH: usize, const FLAGS: bool, const PADDED: bool> {
    fill: Fill<T>,
    tokens: &'a [[u8; WIDTH]],
    next_tokens: &'a [[u8; WIDTH]],
    flags: &'a [u8],
    ids: &'a mut [T],
    targets: &'a mut [T],
    stored: std::marker::PhantomData<S>,
}

impl<S: Stored<WIDTH>, T: Element, const WIDTH: usize, const FLAGS: bool, const PADDED: bool>
    Slots<'_, S, T, WIDTH, FLAGS, PADDED>
{
    /// Fills `slots` in groups of `COUNT`. After each group it calls `on_group` with the group's tokens, in which any
    /// padding is replaced by 0.
    ///
    /// Each array is computed whole before it is stored. Otherwise the compiler must assume that a store may change
    /// a token that is still to be loaded, and cannot vectorise.
    #[inline(always)]
    fn copy<const COUNT: usize>(&mut self, slots: Range<usize>, mut on_group: impl FnMut([S; COUNT])) {
        // The slices all have one length, so the loop needs no bounds checks.
        let tokens = self.tokens[slots.clone()].as_chunks::<COUNT>().0;
        let next_tokens = self.next_tokens[slots.clone()].as_chunks::<COUNT>().0;
        let flags = if FLAGS { self.flags[slots.clone()].as_chunks::<COUNT>().0 } else { &[] };
        let ids_out = self.ids[slots.clone()].as_chunks_mut::<COUNT>().0;
        let targets_out = self.targets[slots].as_chunks_mut::<COUNT>().0;
        let Fill { pad_id, ignore_index } = self.fill;
        let is_padding = |token: S| PADDED & (token == S::truncate(PADDING));

        for group in 0..tokens.len() {
            let (tokens, next_tokens) = (&tokens[group], &next_tokens[group]);
            let flags = if FLAGS { &flags[group] } else { &[1; COUNT] };
            let (mut ids, mut targets) = ([T::default(); COUNT], [T::default(); COUNT]);
            let mut checked = [S::default(); COUNT];
            for i in 0..COUNT {
                let (token, next) = (S::load(tokens[i]), S::load(next_tokens[i]));
                let is_ignored = (flags[i] == 0) | is_padding(token) | is_padding(next);
                // With `if`, the compiler may join the three tests into one branch, which it cannot vectorise.
                ids[i] = select_unpredictable(is_padding(token), pad_id, T::wrap(token.into()));
                targets[i] = select_unpredictable(is_ignored, ignore_index, T::wrap(next.into()));
                checked[i] = select_unpredictable(is_padding(token), S::default(), token);
            }
            (ids_out[group], targets_out[group]) = (ids, targets);
            on_group(checked);
        }
    }
}

#[cfg(test)]
mod tests;
