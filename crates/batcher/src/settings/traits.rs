//! `Debug` and `PartialEq` for the settings. Trainers log their config, so `Debug` leaves out the password and the query
//! of any URL.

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

/// Implements both as `derive` would, but for the `ignored` fields. It does not compile unless every field is listed.
macro_rules! debug_and_eq {
    ($type:ident { $($field:ident),+ $(; ignored: $ignored:ident)? }) => {
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                $(self.$field == other.$field)&&+
            }
        }

        impl Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let Self { $($field,)+ $($ignored: _)? } = self;
                f.debug_struct(stringify!($type))$(.field(stringify!($field), &WithoutSecrets($field)))+.finish()
            }
        }
    };
}

debug_and_eq! {
    Settings {
        sources, defaults, phases, skips, split, seq_len, batch_size, global_batch_size, seed, order, shuffle_shards,
        partitions, run_length, block_size, window_blocks, rank, world_size, epochs, max_tokens, tail,
        pad_id, ignore_index, vocab_size, extras, mask_across_documents, workers, prefetch, io, max_open_shards,
        cache_dir, cache_size, decoded_cache_size, has_one_row_per_step;
        ignored: is_rank_given
    }
}

debug_and_eq! {
    SourceSettings {
        name, path, base_dir, weight, max_epochs, range, exclude, exclude_documents, format, dtype, column, mask,
        row_len, eos_id, bos_id, layout, sample_len, stride, long_documents, max_documents, document_alignment, holdout
    }
}
