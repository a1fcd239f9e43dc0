//! The `stream_id`, a digest of everything that decides which sample lies at which position.
//!
//! Users record it and compare it between ranks and restarts, so it is as permanent as the stream.

use xxhash_rust::xxh3::Xxh3;

use crate::run::Run;
use crate::state::STREAM_VERSION;
use crate::state::named::NamedSettings;

pub(crate) fn stream_id(run: &Run) -> String {
    let mut digest = Digest(Xxh3::new());
    digest.add("stream", &[STREAM_VERSION.into()]);
    digest.add_settings(&NamedSettings::of_run(&run.settings.stream));
    for source in &run.sources {
        let record = &source.record;
        digest.add(&record.name, source.data.as_ref().map_or(&[], |data| &data.excluded));
        let mut settings = record.settings;
        if record.documents.is_some() {
            // The documents' own fingerprint is hashed, so it does not matter how their ends were found.
            settings.eos_id = None;
        }
        digest.add_settings(&NamedSettings::of_source(&settings));
        if let Some(documents) = record.documents {
            digest.add("documents", &[documents.count, documents.hash]);
        }
        for shard in record.shards.iter() {
            digest.add("shard", &[shard.used_tokens, shard.fingerprint, shard.mask_fingerprint.unwrap_or(0)]);
        }
    }
    for mix in &run.mixes {
        for (name, &weight) in &mix.weights {
            digest.add(name, &[mix.position, weight]);
        }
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

    fn add_settings(&mut self, settings: &NamedSettings) {
        for (name, value) in &settings.0 {
            self.add(&format!("{name}={value}"), &[]);
        }
    }
}
