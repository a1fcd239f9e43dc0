//! A default means the same whether it is written out or left out, also across a resume.

use tokenfeed::{Checkpoint, Config, Element, Loader, Stream, Tail, Tokens};

use crate::support::{Row, refused, rows, with};

/// Documents of 7 tokens that end with 0. Padding at the end of the stream shows the `ignore_index`.
fn tokens() -> Vec<u16> {
    (1..=84).map(|token| if token % 7 == 0 { 0 } else { token }).collect()
}

fn config() -> Config {
    Config::builder().path(tokens()).seq_len(4).tail(Tail::Pad).epochs(1).build()
}

fn checkpoint(config: &Config) -> Checkpoint {
    Stream::open(config).unwrap().checkpoint(2).unwrap()
}

/// The `stream_id`, the checkpoint and the remaining rows after a resume.
fn resumed<T: Element>(config: &Config, saved: &Checkpoint) -> (String, Checkpoint, Vec<Row>) {
    let loader = Loader::<T>::resume_as(config, saved).unwrap();
    let (stream_id, checkpoint) = (loader.stream().stream_id(), loader.checkpoint());
    (stream_id, checkpoint, loader.flat_map(|batch| rows(&batch.unwrap())).collect())
}

#[test]
fn any_default_may_be_written_out_or_left_out_at_a_resume() {
    let mut rows = Config::new(Tokens::from(tokens()).with_row_len(7));
    rows.epochs = Some(1);
    let cases = [
        (
            config(),
            "batch_size=1 seed=0 order=global rank=0 world_size=1 pad_id=0 ignore_index=-100 extras= workers=2 \
             mask_across_documents=false io=auto name=data range=.. exclude= dtype=u16 mask=none \
             layout=packed stride=4",
        ),
        (with(&config(), "order=partitioned"), "shuffle_shards=true partitions=2 run_length=1"),
        (with(&config(), "order=block"), "partitions=1 run_length=1 block_size=262144 window_blocks=32"),
        (with(&config(), "layout=best-fit eos_id=0"), "long_documents=split"),
        (rows, "seq_len=6 layout=rows row_len=7 tail=drop"),
    ];
    for (left_out, keys) in &cases {
        for key in keys.split_whitespace() {
            let written_out = &with(left_out, key);
            for (first, second) in [(left_out, written_out), (written_out, left_out)] {
                let saved = checkpoint(first);
                assert_eq!(resumed::<i64>(second, &saved), resumed::<i64>(first, &saved), "{key}");
            }
        }
    }
}

#[test]
fn default_weights_may_be_written_out_or_left_out_at_a_resume() {
    let sources =
        |a, b| Config::builder().weighted("a", tokens(), a).weighted("b", tokens()[..41].to_vec(), b);
    let written_out = sources(20.0, 10.0).seq_len(4).epochs(1).build();
    let mut left_out = written_out.clone();
    left_out.sources.iter_mut().for_each(|source| source.weight = None);
    for (first, second) in [(&left_out, &written_out), (&written_out, &left_out)] {
        let saved = checkpoint(first);
        let ((id, _, rest), (expected_id, _, expected)) =
            (resumed::<i64>(second, &saved), resumed::<i64>(first, &saved));
        assert_eq!((id, rest), (expected_id, expected));
    }
}

/// The values are the first release's, for which the two ways to write this run were different streams.
#[test]
fn a_run_keeps_the_stream_id_that_it_began_with() {
    let (left_out, written_out) = (config(), with(&config(), "ignore_index=-100"));
    for (first, second, id) in
        [(&left_out, &written_out, "a388d7ee9a7961e4"), (&written_out, &left_out, "a468660e883435ee")]
    {
        assert_eq!(Stream::open(first).unwrap().stream_id(), id);
        assert_eq!(Stream::resume(second, &checkpoint(first)).unwrap().stream_id(), id);
    }
}

#[test]
fn the_largest_u32_is_a_default_ignore_index_only_for_u32() {
    let (left_out, written_out) = (config(), with(&config(), "ignore_index=4294967295"));
    for (first, second) in [(&left_out, &written_out), (&written_out, &left_out)] {
        let saved = checkpoint(first);
        assert_eq!(resumed::<u32>(second, &saved), resumed::<u32>(first, &saved));
        let words = ["ignore_index", "unset", "4294967295", "i64"];
        refused(Loader::resume(second, &saved), &words);
        refused(Stream::resume(second, &saved).and_then(|stream| stream.batch(2)), &words);
    }
}

#[test]
fn an_ignore_index_that_is_not_the_default_cannot_be_added_or_removed() {
    let other = with(&config(), "ignore_index=-1");
    refused(Stream::resume(&config(), &checkpoint(&other)), &["ignore_index", "was -1", "now unset"]);
    let saved = checkpoint(&with(&config(), "ignore_index=-100"));
    refused(Stream::resume(&other, &saved), &["ignore_index", "was -100", "now -1"]);
}
