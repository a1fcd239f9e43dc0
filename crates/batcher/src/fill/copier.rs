//! Brings each span's tokens and mask to the copy loop.
//!
//! Spans in mapped files are *lent*: the loop reads them where they lie, many in one call. Any other span is first
//! *gathered* into this thread's own memory. So is one in which the loop met something that it cannot handle.

use shard_reader::Dtype;
use shard_reader::internal::{PADDING, Piece, Scratch};

use crate::element::Element;
use crate::error::Result;
use crate::fill::boundaries::{BatchDocuments, StoredSpan};
use crate::fill::cpu::Cpu;
use crate::fill::kernel::{Kernel, Part};
use crate::fill::plan::Read;
use crate::fill::prefetch::Prefetcher;
use crate::fill::rules::TokenRules;
use crate::layout::SpanEnd;
use crate::run::Run;
use crate::source::SourceData;

/// Reads are handled in groups of this many, whose memory pages are prefetched together.
const GROUP: usize = 32;

/// The arrays that are being filled.
pub(super) struct Output<'a, T> {
    pub ids: &'a mut [T],
    pub targets: &'a mut [T],
    pub prefetcher: Prefetcher<'a>,
}

/// Copies spans for one thread, and keeps the memory for that.
pub(super) struct Copier<T> {
    pub cpu: Cpu,
    pub rules: TokenRules<T>,
    pub documents: BatchDocuments,
    scratch: Scratch,
    /// Set for good once a kernel has failed. Data that has stored padding usually has it in most rows, and each of
    /// them would be copied twice.
    expects_padding: bool,
    /// The flags of a span that has no mask.
    ones: Vec<u8>,
    gathered: Vec<u8>,
    gathered_flags: Vec<u8>,
    decoded: Vec<i64>,
}

impl<T: Element> Copier<T> {
    pub fn new(rules: TokenRules<T>, scratch: Scratch) -> Self {
        Self {
            cpu: Cpu::detect(),
            rules,
            documents: BatchDocuments::default(),
            scratch,
            expects_padding: false,
            ones: Vec::new(),
            gathered: Vec::new(),
            gathered_flags: Vec::new(),
            decoded: Vec::new(),
        }
    }

    /// Copies `reads`, and fills all other slots with padding.
    pub fn copy(&mut self, run: &Run, reads: &[Read], out: &mut Output<'_, T>) -> Result<()> {
        self.documents.slots.clear();
        self.ones.resize(run.seq_len(), 1);
        for mut group in reads.chunks(GROUP) {
            out.prefetcher.prefetch_pages(group.len());
            while let Some(first) = group.first() {
                let copied = self.copy_lent(run, group, out)?;
                if copied == 0 {
                    self.copy_gathered(run.data(first.source), first, out)?;
                }
                group = &group[copied.max(1)..];
            }
        }
        self.pad_between(reads, out.ids, out.targets);
        Ok(())
    }

    fn pad_between(&self, reads: &[Read], ids: &mut [T], targets: &mut [T]) {
        let TokenRules { pad_id, ignore_index, .. } = self.rules;
        let spans = reads.iter().map(|read| (read.slot, read.span.ids)).chain([(ids.len(), 0)]);
        self.cpu.run(
            #[inline(always)]
            || {
                let mut done = 0;
                for (slot, len) in spans {
                    for (id, target) in ids[done..slot].iter_mut().zip(&mut targets[done..slot]) {
                        (*id, *target) = (pad_id, ignore_index);
                    }
                    done = slot + len;
                }
            },
        );
    }

    /// Copies as many of the leading `reads` as can be lent to one kernel, and returns how many.
    fn copy_lent(&mut self, run: &Run, reads: &[Read], out: &mut Output<'_, T>) -> Result<usize> {
        let mut lent = Lent { parts: [Part::default(); GROUP], part_count: 0, kernel: None };
        let lend =
            |read: &&Read| lent.add(run.data(read.source), read, self.expects_padding, &self.ones).is_some();
        let reads = &reads[..reads.iter().take_while(lend).count()];
        let (Some(kernel), parts) = (lent.kernel, &lent.parts[..lent.part_count]) else { return Ok(0) };

        if !kernel.run(self.cpu, &self.rules, parts, &mut out.prefetcher, out.ids, out.targets) {
            self.expects_padding = true;
            reads.iter().try_for_each(|read| self.copy_gathered(run.data(read.source), read, out))?;
            return Ok(reads.len());
        }
        for (read, part) in reads.iter().zip(parts.iter().filter(|part| !part.continues_span)) {
            let data = run.data(read.source);
            if self.documents.matter_for(data) {
                let tokens = Piece { bytes: part.tokens, dtype: kernel.dtype() };
                let span = StoredSpan { data, read, tokens, may_hold_padding: kernel.replaces_padding() };
                self.documents.add(self.cpu, &self.rules, span, out.targets, &mut self.scratch)?;
            }
        }
        Ok(reads.len())
    }

    fn copy_gathered(&mut self, data: &SourceData, read: &Read, out: &mut Output<'_, T>) -> Result<()> {
        let Self { cpu, rules, scratch, gathered, decoded, gathered_flags: flags, .. } = self;
        let (count, mut dtype, mut has_one_type) = (read.span.token_count(), None, true);
        gathered.clear();
        data.for_each_piece(read.place, count, scratch, |piece| {
            has_one_type &= *dtype.get_or_insert(piece.dtype) == piece.dtype;
            gathered.extend_from_slice(piece.bytes);
        })?;
        // The first token is no target, so its flag is not needed.
        flags.clear();
        flags.resize(count - 1, 1);
        if data.has_mask && count > 1 {
            data.read_mask(read.span.start + 1, flags, scratch)?;
        }
        let mut try_kernel = |kernel: Kernel, tokens: &[u8]| {
            let part = Part { tokens, flags, ..part_of(read) };
            kernel.run(*cpu, rules, &[part], &mut out.prefetcher, out.ids, out.targets)
        };

        let dtype = dtype.filter(|_| has_one_type);
        let own_kernel = dtype.and_then(|dtype| Kernel::of(dtype, data.has_mask, self.expects_padding));
        let (kernel, bytes) = match own_kernel {
            Some(kernel) if try_kernel(kernel, gathered) => (kernel, &gathered[..]),
            _ => {
                self.expects_padding |= own_kernel.is_some();
                decoded.clear();
                match dtype {
                    Some(dtype) => Piece { bytes: gathered, dtype }.append_to(decoded),
                    None => {
                        data.for_each_piece(read.place, count, scratch, |piece| piece.append_to(decoded))?
                    }
                }
                let is_bad = |&token: &i64| token != PADDING && token as u64 >= rules.token_limit;
                if !try_kernel(Kernel::GENERAL, bytemuck::cast_slice(decoded))
                    && let Some(at) = decoded.iter().position(is_bad)
                {
                    let token = decoded[at];
                    return Err(data.bad_token(
                        read.span.start + at as u64,
                        token,
                        rules.problem_with(token),
                    ));
                }
                (Kernel::GENERAL, bytemuck::cast_slice(decoded))
            }
        };
        if !self.documents.matter_for(data) {
            return Ok(());
        }
        let tokens = Piece { bytes, dtype: kernel.dtype() };
        let span = StoredSpan { data, read, tokens, may_hold_padding: kernel.replaces_padding() };
        self.documents.add(*cpu, rules, span, out.targets, scratch)
    }
}

/// Where the tokens of `read` go.
#[inline(always)]
fn part_of<'a>(read: &Read) -> Part<'a> {
    Part { slot: read.slot, ends_with_id: read.span.end != SpanEnd::Continues, ..Part::default() }
}

/// The parts for one call of a kernel.
struct Lent<'a> {
    parts: [Part<'a>; GROUP],
    part_count: usize,
    kernel: Option<Kernel>,
}

impl<'a> Lent<'a> {
    /// Adds the parts of `read`. It adds none, and returns `None`, if they cannot be lent or need another kernel.
    #[inline(always)]
    fn add(
        &mut self,
        data: &'a SourceData,
        read: &Read,
        expects_padding: bool,
        ones: &'a [u8],
    ) -> Option<()> {
        let count = read.span.token_count();
        let free = &mut self.parts[self.part_count..];
        let (dtype, added) = match data.mapped(read.place, count) {
            Some(Piece { bytes, dtype }) => {
                *free.first_mut()? = Part { tokens: bytes, ..part_of(read) };
                (dtype, 1)
            }
            None => lend_records(data, read, free)?,
        };
        let kernel = Kernel::of(dtype, data.has_mask, expects_padding)?;
        let needs_one_part = !kernel.is_plain() || data.inner_boundaries.is_some();
        if self.kernel.is_some_and(|earlier| earlier != kernel) || added > 1 && needs_one_part {
            return None;
        }
        if !kernel.is_plain() {
            free[0].flags = if data.has_mask { &data.mapped_flags(read.place, count)?[1..] } else { ones };
        }
        (self.kernel, self.part_count) = (Some(kernel), self.part_count + added);
        Some(())
    }
}

/// Writes a part for each record that `read` touches, if it lies in one shard that is mapped or in memory and they
/// fit. Returns their type and how many they are.
fn lend_records<'a>(data: &'a SourceData, read: &Read, parts: &mut [Part<'a>]) -> Option<(Dtype, usize)> {
    let (dtype, records) = data.in_place(read.place, read.span.token_count())?;
    let (mut count, mut slot) = (0, read.slot);
    for tokens in records {
        *parts.get_mut(count)? = Part { tokens, slot, continues_span: count > 0, ..Part::default() };
        // Sizes are powers of two, and a shift is much faster than a division.
        (count, slot) = (count + 1, slot + (tokens.len() >> dtype.size().trailing_zeros()));
    }
    parts[count - 1].ends_with_id = part_of(read).ends_with_id;
    Some((dtype, count))
}
