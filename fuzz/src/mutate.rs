//! A mutation that libFuzzer lacks: a decimal number becomes one at the edge of a type or a limit.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Changes the first `len` bytes of `buffer`, and gives their new count.
pub fn mutate(buffer: &mut [u8], len: usize, max_len: usize, seed: u32) -> usize {
    let [choice, edge, nudge, low, high, ..] = xxh3_64_with_seed(&[], seed.into()).to_le_bytes();
    let (input, from) = (&buffer[..len], usize::from(u16::from_le_bytes([low, high])) % len.max(1));
    let start = (from..len).find(|&at| input[at].is_ascii_digit());
    if let Some(start) = start.filter(|_| choice % 4 == 0) {
        let end = (start..len).find(|&at| !input[at].is_ascii_digit()).unwrap_or(len);
        let bits = [0, 8, 16, 20, 30, 31, 32, 60, 61, 62, 63, 64][usize::from(edge) % 12];
        let number = ((1u128 << bits) + u128::from(nudge % 3) - 1).to_string();
        let changed = [&input[..start], number.as_bytes(), &input[end..]].concat();
        if changed.len() <= max_len {
            buffer[..changed.len()].copy_from_slice(&changed);
            return changed.len();
        }
    }
    libfuzzer_sys::fuzzer_mutate(buffer, len, max_len)
}
