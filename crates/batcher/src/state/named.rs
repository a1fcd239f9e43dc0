//! The settings that shape the stream, as a map from their names to their values.
//!
//! This is the form in which checkpoints store them, the `stream_id` hashes them, and a resume compares
//! them. A new setting must be left out of the map while it is unset, or it would change every `stream_id`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use checkpoint::Value;

use crate::order::{Partitioning, ResolvedOrder};
use crate::settings::{
    DocumentRules, IgnoreIndex, Layout, LayoutSettings, Order, SampleSettings, Split, StreamSettings, limits,
};

#[derive(Default, PartialEq)]
pub(super) struct NamedSettings(pub BTreeMap<String, Value>);

impl NamedSettings {
    pub fn of_run(settings: &StreamSettings) -> Self {
        let &StreamSettings {
            split,
            seq_len,
            seed,
            order,
            tail,
            pad_id,
            ignore_index,
            mask_across_documents,
        } = settings;
        let mut named = Self::default();
        if split != Split::Train {
            named.set_text("split", split);
        }
        named.set_number("seq_len", seq_len as u64);
        named.set_number("seed", seed);
        named.set_text("tail", tail);
        named.set_number("pad_id", pad_id);
        named.set_optional_number("ignore_index", ignore_index.recorded);
        named.set_flag("mask_across_documents", mask_across_documents);
        if let Some(Partitioning { partitions, run_length }) = order.partitioning() {
            named.set_number("partitions", partitions);
            named.set_number("run_length", run_length);
        }
        match order {
            ResolvedOrder::Global => named.set_text("order", Order::Global),
            ResolvedOrder::Sequential => named.set_text("order", Order::Sequential),
            ResolvedOrder::Partitioned { partitioning: _, shuffle_shards } => {
                named.set_text("order", Order::Partitioned);
                named.set_flag("shuffle_shards", shuffle_shards);
            }
            ResolvedOrder::Block { partitioning: _, block_size, window_blocks } => {
                named.set_text("order", Order::Block);
                named.set_number("block_size", block_size);
                named.set_number("window_blocks", window_blocks);
            }
        }
        named
    }

    /// The inverse of [`of_run`](Self::of_run). It is `None` if a setting is missing, invalid or unknown.
    pub fn to_run(&self) -> Option<StreamSettings> {
        let partitioning = || {
            Some(Partitioning {
                partitions: self.number_in("partitions", limits::PARTITIONS)?,
                run_length: self.number_in("run_length", limits::BATCH_DIMENSION)?,
            })
        };
        let settings = StreamSettings {
            split: self.choice("split").unwrap_or_default(),
            seq_len: self.number_in("seq_len", limits::BATCH_DIMENSION)? as usize,
            seed: self.number("seed")?,
            order: match self.choice("order")? {
                Order::Global => ResolvedOrder::Global,
                Order::Sequential => ResolvedOrder::Sequential,
                Order::Partitioned => ResolvedOrder::Partitioned {
                    partitioning: partitioning()?,
                    shuffle_shards: self.flag("shuffle_shards")?,
                },
                Order::Block => ResolvedOrder::Block {
                    partitioning: partitioning()?,
                    block_size: self.number_in("block_size", limits::COUNT)?,
                    window_blocks: self.number_in("window_blocks", limits::COUNT)?,
                },
            },
            tail: self.choice("tail")?,
            pad_id: self.number("pad_id")?,
            ignore_index: IgnoreIndex::new(self.number("ignore_index"), None),
            mask_across_documents: self.flag("mask_across_documents")?,
        };
        // If converting back gives the same map, then nothing in it was overlooked.
        (Self::of_run(&settings) == *self).then_some(settings)
    }

    /// `sample_len` is left out if it is the run's `seq_len`.
    pub fn of_source(settings: &SampleSettings, seq_len: usize) -> Self {
        let &SampleSettings { sample_len, layout, has_mask, eos_id, bos_id } = settings;
        let mut named = Self::default();
        named.set_optional_number("sample_len", (sample_len != seq_len).then_some(sample_len as u64));
        named.set_flag("mask", has_mask);
        named.set_optional_number("eos_id", eos_id);
        named.set_optional_number("bos_id", bos_id);
        match layout {
            LayoutSettings::Packed { stride } => {
                named.set_text("layout", Layout::Packed);
                named.set_number("stride", stride);
            }
            LayoutSettings::Rows { row_len } => {
                named.set_text("layout", Layout::Rows);
                named.set_number("row_len", row_len);
            }
            LayoutSettings::Documents(rules) => named.set_document_rules(Layout::Documents, rules),
            LayoutSettings::BestFit(rules) => named.set_document_rules(Layout::BestFit, rules),
        }
        named
    }

    /// The inverse of [`of_source`](Self::of_source). It is `None` if a setting is missing, invalid or
    /// unknown.
    pub fn to_source(&self, seq_len: usize) -> Option<SampleSettings> {
        let settings = SampleSettings {
            sample_len: self
                .number_in("sample_len", limits::BATCH_DIMENSION)
                .map_or(seq_len, |len| len as usize),
            layout: match self.choice("layout")? {
                Layout::Packed => LayoutSettings::Packed { stride: self.number_in("stride", limits::COUNT)? },
                Layout::Rows => LayoutSettings::Rows { row_len: self.number_in("row_len", limits::COUNT)? },
                Layout::Documents => LayoutSettings::Documents(self.document_rules()?),
                Layout::BestFit => LayoutSettings::BestFit(self.document_rules()?),
            },
            has_mask: self.flag("mask")?,
            eos_id: self.number("eos_id"),
            bos_id: self.number("bos_id"),
        };
        (Self::of_source(&settings, seq_len) == *self).then_some(settings)
    }

    fn set_document_rules(&mut self, layout: Layout, rules: DocumentRules) {
        let DocumentRules { long_documents, max_documents, document_alignment } = rules;
        self.set_text("layout", layout);
        self.set_text("long_documents", long_documents);
        self.set_optional_number("max_documents", max_documents.map(|count| count as u64));
        self.set_optional_number("document_alignment", document_alignment.map(|slots| slots as u64));
    }

    fn document_rules(&self) -> Option<DocumentRules> {
        let number = |name| self.number_in(name, limits::BATCH_DIMENSION).map(|number| number as usize);
        Some(DocumentRules {
            long_documents: self.choice("long_documents")?,
            max_documents: number("max_documents"),
            document_alignment: number("document_alignment"),
        })
    }

    fn set_number(&mut self, name: &str, number: u64) {
        self.set_optional_number(name, Some(number));
    }

    fn set_optional_number(&mut self, name: &str, number: Option<impl Into<i128>>) {
        if let Some(number) = number {
            self.0.insert(name.to_owned(), Value::Number(number.into()));
        }
    }

    fn set_flag(&mut self, name: &str, flag: bool) {
        self.0.insert(name.to_owned(), Value::Flag(flag));
    }

    fn set_text(&mut self, name: &str, choice: impl ToString) {
        self.0.insert(name.to_owned(), Value::Text(choice.to_string()));
    }

    fn number<N: TryFrom<i128>>(&self, name: &str) -> Option<N> {
        let &Value::Number(number) = self.0.get(name)? else { return None };
        number.try_into().ok()
    }

    fn number_in(&self, name: &str, allowed: RangeInclusive<u64>) -> Option<u64> {
        self.number(name).filter(|number| allowed.contains(number))
    }

    fn flag(&self, name: &str) -> Option<bool> {
        let &Value::Flag(flag) = self.0.get(name)? else { return None };
        Some(flag)
    }

    fn choice<C: FromStr>(&self, name: &str) -> Option<C> {
        let Value::Text(text) = self.0.get(name)? else { return None };
        text.parse().ok()
    }
}
