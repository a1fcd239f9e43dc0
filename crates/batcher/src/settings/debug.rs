//! `Debug` for the settings. Trainers log their config, so it leaves out the password and the query of any URL.

use std::fmt::{self, Debug};

use shard_reader::internal::redact_urls;

use crate::settings::{Settings, SourceSettings};

struct WithoutSecrets<'a>(&'a dyn Debug);

impl Debug for WithoutSecrets<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = if f.alternate() { format!("{:#?}", self.0) } else { format!("{:?}", self.0) };
        f.write_str(&redact_urls(&text))
    }
}

/// Implements `Debug` as `derive` would. It does not compile unless every field is listed.
macro_rules! debug_without_secrets {
    ($type:ident { $($field:ident),+ }) => {
        impl Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let Self { $($field),+ } = self;
                f.debug_struct(stringify!($type))$(.field(stringify!($field), &WithoutSecrets($field)))+.finish()
            }
        }
    };
}

debug_without_secrets! {
    Settings {
        sources, defaults, phases, skips, split, seq_len, batch_size, global_batch_size, seed, order, shuffle_shards,
        partitions, run_length, block_size, window_blocks, rank, is_rank_given, world_size, epochs, max_tokens, tail,
        pad_id, ignore_index, vocab_size, extras, mask_across_documents, workers, prefetch, io, max_open_shards,
        cache_dir, cache_size, decoded_cache_size, has_one_row_per_step
    }
}

debug_without_secrets! {
    SourceSettings {
        name, path, base_dir, weight, max_epochs, range, exclude, exclude_documents, format, dtype, column, mask,
        row_len, eos_id, bos_id, layout, sample_len, stride, long_documents, holdout
    }
}
