use std::error::Error;
use std::ops::Range;
use std::sync::Arc;

use burn::data::dataloader::DataLoader;
use burn::data::dataloader::split::split_dataloader;
use burn::prelude::{Device, Int, Tensor};
use tokenfeed::{Config, ConfigBuilder, Extra, Order, Stream, Tail};
use tokenfeed_burn::{TokenBatch, TokenLoader};

/// 50 samples of 2 tokens, 4 to a batch.
fn counting() -> ConfigBuilder {
    Config::builder().path((0..101).collect::<Vec<u16>>()).seq_len(2).batch_size(4)
}

fn open(config: ConfigBuilder) -> Stream {
    Stream::open(&config.build()).unwrap()
}

fn training(stream: &Stream, steps_per_epoch: u64) -> TokenLoader {
    TokenLoader::training(stream.clone(), steps_per_epoch, &Device::flex()).unwrap()
}

fn values(tensor: Tensor<2, Int>) -> Vec<i64> {
    tensor.into_data().iter().collect()
}

/// The ids of one `iter()`, whose progress must reach its total with the last batch and no sooner.
fn epoch(loader: &dyn DataLoader<TokenBatch>) -> Vec<i64> {
    let (mut ids, mut batches) = (Vec::new(), loader.iter());
    while !batches.progress().is_completed() {
        let before = batches.progress().items_processed;
        let batch = batches.next().unwrap().unwrap();
        assert_eq!(batches.progress().items_processed, before + batch.ids.dims()[0]);
        ids.extend(values(batch.ids));
    }
    assert!(batches.next().is_none());
    ids
}

fn ids(stream: &Stream, rows: Range<u64>) -> Vec<i64> {
    rows.flat_map(|row| stream.sample(row).unwrap().0).collect()
}

#[test]
fn each_epoch_goes_on_where_the_last_stopped_on_any_device() {
    let stream = open(counting());
    let loader = training(&stream, 5);
    assert_eq!(loader.num_items(), 20);
    assert_eq!(epoch(&loader), ids(&stream, 0..20));
    assert_eq!(epoch(&*loader.to_device(&Device::flex().autodiff())), ids(&stream, 20..40));
    assert_eq!(loader.iter().nth(1).unwrap().unwrap().step(), 11);
    assert_eq!(epoch(&loader), ids(&stream, 48..60));
    assert_eq!(epoch(&training(&stream, 5).skip_epochs(7)), ids(&stream, 140..160));
}

#[test]
fn resuming_after_any_batch_finishes_its_epoch() {
    let stream = open(counting());
    let loader = training(&stream, 3);
    for (done, batch) in (1u64..).zip((0..2).flat_map(|_| loader.iter())) {
        let config = counting().workers(done as usize % 3).build();
        let resumed = training(&Stream::resume(&config, &batch.unwrap().checkpoint().unwrap()).unwrap(), 3);
        let edge = (done / 3 + 1) * 12;
        assert_eq!(epoch(&resumed), ids(&stream, done * 4..edge));
        assert_eq!(epoch(&resumed), ids(&stream, edge..edge + 12));
    }
}

#[test]
fn burns_split_gives_each_device_its_own_rows_of_each_epoch() {
    let stream = open(counting());
    let parts = split_dataloader(Arc::new(training(&stream, 5)), &vec![Device::flex(); 3]);
    for first in [0, 20] {
        for (part, (start, end)) in parts.iter().zip([(0, 6), (6, 12), (12, 20)]) {
            assert_eq!(part.num_items() as u64, end - start);
            assert_eq!(epoch(&**part), ids(&stream, first + start..first + end));
        }
    }
    assert_eq!(epoch(&*parts[1].slice(1, 99)), ids(&stream, 47..52));
    assert!(epoch(&*parts[1].slice(5, 2)).is_empty());

    let batches: Vec<_> = parts[1].iter().map(Result::unwrap).collect();
    assert_eq!(Vec::from_iter(batches.iter().map(|batch| batch.ids.dims())), [[4, 2], [2, 2]]);
    assert!(batches[0].checkpoint().unwrap_err().to_string().contains("skip_epochs"));
}

#[test]
fn a_batch_carries_the_targets_and_the_extras_that_were_asked_for() {
    let stream = open(counting().eos_id(2).order(Order::Sequential).extras([
        Extra::PositionIds,
        Extra::SegmentIds,
        Extra::Labels,
    ]));
    let (batch, expected) = (training(&stream, 1).iter().next().unwrap().unwrap(), stream.batch(0).unwrap());
    assert_eq!(values(batch.extra(Extra::Labels).unwrap()), expected.labels().unwrap().as_slice().unwrap());
    assert_eq!(values(batch.targets), expected.targets_slice());
    assert_eq!(values(batch.position_ids.unwrap()), expected.position_ids().unwrap().as_slice().unwrap());
    assert_eq!(values(batch.segment_ids.unwrap()), expected.segment_ids().unwrap().as_slice().unwrap());
    assert_eq!(values(batch.labels.unwrap()), expected.labels().unwrap().as_slice().unwrap());
    assert!(training(&open(counting()), 1).iter().next().unwrap().unwrap().labels.is_none());
}

#[test]
fn an_evaluation_covers_every_target_each_time() {
    let loader =
        TokenLoader::evaluation(open(counting().epochs(1).tail(Tail::Pad)), &Device::flex()).unwrap();
    let first = epoch(&loader);
    assert_eq!(loader.iter().map(|batch| batch.unwrap().target_count()).sum::<usize>(), 100);
    assert!(loader.iter().next().is_some());
    assert_eq!(epoch(&loader), first);
}

#[test]
fn an_epoch_past_the_end_is_an_error_and_not_an_empty_one() {
    let stream = open(counting().epochs(1));
    let loader = training(&stream, 10).skip_epochs(1);
    assert_eq!(epoch(&loader), ids(&stream, 40..48));
    let errors: Vec<_> = loader.iter().map(|batch| batch.unwrap_err().to_string()).collect();
    assert!(errors.len() == 1 && errors[0].contains("ended after 12 steps"), "{errors:?}");
}

#[test]
fn a_workers_error_comes_in_its_turn_and_is_never_skipped() {
    let loader = training(&open(counting().order(Order::Sequential).vocab_size(20)), 5);
    assert_eq!(Vec::from_iter(loader.iter().map(|batch| batch.is_ok())), [true, true, false]);
    let error = loader.iter().next().unwrap().unwrap_err();
    assert!(matches!(error.source().unwrap().downcast_ref(), Some(tokenfeed::Error::Data(_))), "{error}");
}

#[test]
fn settings_that_burn_cannot_use_are_refused() {
    let device = &Device::flex();
    for (loader, setting) in [
        (TokenLoader::evaluation(open(counting()), device), "epochs"),
        (TokenLoader::training(open(counting()), 0, device), "steps_per_epoch"),
        (TokenLoader::training(open(counting()), u64::MAX, device), "steps_per_epoch"),
        (TokenLoader::training(open(counting().ignore_index(1 << 40)), 1, device), "ignore_index"),
    ] {
        assert!(loader.unwrap_err().to_string().starts_with(setting));
    }
}
