use shard_reader::Dtype::*;

use super::*;
use crate::order::stir;

const PAD_ID: u64 = 77;
const IGNORED: u64 = 88;
const UNTOUCHED: u64 = 99;

/// What the kernel must do, one slot at a time. `None` if it must fail.
fn scalar_twin(kernel: Kernel, tokens: &[i64], flags: &[u8], limit: u64) -> Option<Vec<[u64; 2]>> {
    let is_padding = |token: i64| kernel.replaces_padding && token == PADDING;
    let slot = |at: usize| {
        let is_trained = tokens.get(at + 1).is_some_and(|&next| !is_padding(next))
            && !is_padding(tokens[at])
            && (kernel.is_plain() || flags[at] == 1);
        let id = if is_padding(tokens[at]) { PAD_ID } else { tokens[at] as u64 };
        [id, if is_trained { tokens[at + 1] as u64 } else { IGNORED }]
    };
    let is_valid = tokens.iter().all(|&token| is_padding(token) || (token as u64) < limit)
        && (kernel.is_plain() || flags.iter().all(|&flag| flag <= 1));
    is_valid.then(|| (0..tokens.len()).map(slot).collect())
}

/// Copies a span twice: as one that goes on, and then as one that ends. A plain kernel gets the second in two parts.
///
/// Every slice ends where its allocation does, so that valgrind notices any access past its end. Says whether the
/// span was valid.
fn check<T: Element>(
    cpu: Cpu,
    kernel: Kernel,
    bytes: &[u8],
    tokens: &[i64],
    flags: &[u8],
    slot: usize,
) -> bool {
    let (len, size) = (tokens.len(), kernel.dtype.size());
    let whole = Part { tokens: bytes, flags, slot, ..Part::default() };
    let ending = Part { slot: slot + len - 1, ends_with_id: true, ..whole };
    let (front, back) = bytes.split_at(len / 3 * size);
    let parts = if kernel.is_plain() && len >= 3 {
        let rest = Part { tokens: back, slot: ending.slot + len / 3, continues_span: true, ..ending };
        vec![whole, Part { tokens: front, ends_with_id: false, ..ending }, rest]
    } else {
        vec![whole, ending]
    };

    let rules = TokenRules::for_test(T::wrap(PAD_ID), T::wrap(IGNORED));
    let [mut ids, mut targets] = [(); 2].map(|()| vec![T::wrap(UNTOUCHED); slot + 2 * len - 1]);
    let is_valid = kernel.run(cpu, &rules, &parts, &mut Prefetcher::new(&[], &[], 1), &mut ids, &mut targets);

    let expected = scalar_twin(kernel, tokens, flags, rules.token_limit)
        .map(|slots| [&vec![[UNTOUCHED; 2]; slot], &slots[..len - 1], &slots].concat());
    let found = ids.iter().zip(&targets).map(|(&id, &target)| [id.into() as u64, target.into() as u64]);
    assert_eq!(is_valid.then(|| found.collect()), expected, "{cpu:?} {kernel:?} {tokens:?} {flags:?}");
    is_valid
}

#[test]
fn every_width_equals_the_scalar_twin_at_every_length_and_alignment() {
    let shifts = if cfg!(debug_assertions) { 4 } else { CACHE_LINE };
    let kernels = [U8, I8, U16, I16, U32, I32, U64, I64].into_iter().flat_map(|dtype| {
        [(false, false), (true, false), (true, true)].map(|(mask, padding)| Kernel::of(dtype, mask, padding))
    });
    let mut outcomes = [0, 0];
    for kernel in kernels.flatten() {
        let (size, range) = (kernel.dtype.size(), kernel.dtype.value_range());
        for (len, shift) in (1..=4 * GROUP + 2).flat_map(|len| (0..shifts).map(move |shift| (len, shift))) {
            let random = |salt: usize, bound: usize| {
                ((stir(salt as u64, (len * CACHE_LINE + shift) as u64) >> 32) as usize * bound) >> 32
            };
            let ordinary = |at| match random(at, 4) {
                0 if kernel.replaces_padding => PADDING,
                _ => random(100 + at, (*range.end() as usize).min(1 << 31)) as i64,
            };
            let mut tokens: Vec<i64> = (0..len).map(ordinary).collect();
            let mut flags: Box<[u8]> = (1..len).map(|at| random(200 + at, 2) as u8).collect();
            // Half of the spans get one value that may be invalid.
            match (random(300, 8), random(301, len)) {
                (0, at) => tokens[at] = *range.end(),
                (1, at) => tokens[at] = *range.start().max(&-1),
                (2, at) => tokens[at] = *range.start().max(&PADDING),
                (3, at @ 1..) => flags[at - 1] = 2,
                _ => {}
            }
            let stored = tokens.iter().flat_map(|token| token.to_le_bytes().into_iter().take(size));
            let bytes: Box<[u8]> = std::iter::repeat_n(0, shift).chain(stored).collect();
            for cpu in Cpu::all() {
                let (bytes, slot) = (&bytes[shift..], random(302, 16));
                check::<i32>(cpu, kernel, bytes, &tokens, &flags, slot);
                check::<u32>(cpu, kernel, bytes, &tokens, &flags, slot);
                outcomes[usize::from(check::<i64>(cpu, kernel, bytes, &tokens, &flags, slot))] += 1;
            }
        }
    }
    assert!(outcomes[0] > 0 && outcomes[1] > outcomes[0], "{outcomes:?}");
}
