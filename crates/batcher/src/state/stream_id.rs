//! The `stream_id`, a digest of everything that decides which row lies at which position.
//!
//! Users record it and compare it between ranks and restarts, so it is as permanent as the stream.

use xxhash_rust::xxh3::Xxh3;

use crate::mixture::{Ramp, Weights};
use crate::run::Run;
use crate::state::STREAM_VERSION;
use crate::state::named::NamedSettings;

pub(crate) fn stream_id(run: &Run) -> String {
    let mut digest = Digest(Xxh3::new());
    digest.add("stream", &[STREAM_VERSION.into()]);
    digest.add_settings(&NamedSettings::of_run(&run.settings.stream));
    for source in run.sources.iter() {
        let record = &source.record;
        digest.add(&record.name, source.data.as_ref().map_or(&[], |data| &data.excluded));
        let mut settings = record.settings;
        if record.documents.is_some() {
            // The documents' own fingerprint is hashed, so it does not matter how their ends were found.
            settings.eos_id = None;
        }
        digest.add_settings(&NamedSettings::of_source(&settings, run.seq_len()));
        if record.banned_tokens_hash != 0 {
            digest.add("banned", &[record.banned_tokens_hash]);
        }
        if let Some(documents) = record.documents {
            digest.add("documents", &[documents.count, documents.hash]);
        }
        for shard in record.shards.iter() {
            digest.add("shard", &[shard.used_tokens, shard.fingerprint, shard.mask_fingerprint.unwrap_or(0)]);
        }
    }
    for mix in &run.history.mixes {
        digest.add_weights(mix.position, &mix.weights);
        if let Some(Ramp { from, tokens, seq_len }) = &mix.ramp {
            digest.add("ramp", &[*tokens, *seq_len]);
            digest.add_weights(mix.position, from);
        }
    }
    for [(_, earlier_len), (position, _)] in Vec::from_iter(run.timeline.seq_lens()).array_windows() {
        digest.add("seq_len", &[*earlier_len, *position]);
    }
    for skip in run.timeline.skips.iter() {
        digest.add("skip", &[skip.positions.start, skip.positions.end]);
    }
    format!("{:016x}", digest.0.digest())
}

struct Digest(Xxh3);

impl Digest {
    /// The lengths are hashed too, so that no two different lists of items give the same bytes.
    fn add(&mut self, label: &str, numbers: &[u64]) {
        self.0.update(bytemuck::cast_slice(&[label.len() as u64, numbers.len() as u64]));
        self.0.update(label.as_bytes());
        self.0.update(bytemuck::cast_slice(numbers));
    }

    fn add_weights(&mut self, position: u64, weights: &Weights) {
        weights.iter().for_each(|(name, &weight)| self.add(name, &[position, weight]));
    }

    fn add_settings(&mut self, settings: &NamedSettings) {
        for (name, value) in &settings.0 {
            self.add(&format!("{name}={value}"), &[]);
        }
    }
}
