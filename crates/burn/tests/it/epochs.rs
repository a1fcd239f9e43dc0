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
fn burns_split_gives_each_device_every_nth_step_however_short_the_epoch() {
    for (batch_size, steps, devices) in
        (1..4).flat_map(|rows| (1..14).flat_map(move |steps| (2..7).map(move |n| (rows, steps, n))))
    {
        let stream = open(counting().batch_size(batch_size as usize).workers(0));
        let parts = split_dataloader(Arc::new(training(&stream, steps)), &vec![Device::flex(); devices]);
        for (first, (device, part)) in
            [0, steps].into_iter().flat_map(|first| (0..).zip(&parts).map(move |part| (first, part)))
        {
            let own = (first + device..first + steps).step_by(devices);
            let expected: Vec<_> =
                own.flat_map(|step| ids(&stream, step * batch_size..(step + 1) * batch_size)).collect();
            assert_eq!(2 * part.num_items(), expected.len());
            assert_eq!(epoch(&**part), expected, "{steps} steps of {batch_size} on {devices} devices");
        }
    }
}

#[test]
fn any_other_slice_is_a_range_of_rows() {
    let stream = open(counting());
    let loader = training(&stream, 5);
    let (range, second_device) = (loader.slice(6, 13), loader.slice(10, 20));
    assert_eq!((epoch(&*range), epoch(&*range)), (ids(&stream, 6..13), ids(&stream, 26..33)));
    assert_eq!(epoch(&*range.slice(1, 99)), ids(&stream, 47..53));
    assert!(epoch(&*range.slice(5, 2)).is_empty());
    assert_eq!(epoch(&*second_device.slice(2, 6)), [ids(&stream, 6..8), ids(&stream, 12..14)].concat());

    let batches: Vec<_> = range.iter().map(Result::unwrap).collect();
    assert_eq!(Vec::from_iter(batches.iter().map(|batch| batch.ids.dims())), [[4, 2], [3, 2]]);
    assert!(batches[0].checkpoint().unwrap_err().to_string().contains("skip_epochs"));
}

#[test]
fn each_batch_knows_its_update_after_a_transform_and_on_any_device() {
    let stream = open(counting().global_batch_size(16).epochs(1).tail(Tail::Pad));
    let loader = training(&stream, 8).with_transform(|batch| {
        batch.arrays_mut().1[[0, 0]] = -100;
        Ok(())
    });
    let updates = |loader: &dyn DataLoader<TokenBatch>| {
        Vec::from_iter(
            loader.iter().map(Result::unwrap).map(|batch| (batch.update_target_count(), batch.ends_update())),
        )
    };
    let loader = Arc::new(loader.skip_epochs(1));
    assert_eq!(loader.num_items(), 20);
    let parts = split_dataloader(loader.clone(), &vec![Device::flex(); 2]);
    assert_eq!(updates(&*parts[0]), [(28, false), (28, true), (3, true)]);
    assert_eq!(updates(&*parts[1]), [(28, false), (28, true)]);
    let uneven = split_dataloader(loader.clone(), &vec![Device::flex(); 3]).remove(0);
    assert!(uneven.iter().next().unwrap().unwrap_err().to_string().contains("3 devices"));
    assert_eq!(updates(&*loader), [(28, false), (28, false), (28, false), (28, true), (3, true)]);
    assert_eq!(loader.num_items(), 0);
}

#[test]
fn the_attention_mask_hides_later_tokens_and_other_documents() {
    let config = Config::builder().path(vec![1u8, 9, 2, 3, 4]).eos_id(9).seq_len(4);
    let first = |config| training(&open(config), 1).iter().next().unwrap().unwrap();
    let batch = first(config.clone().extras([Extra::PositionIds]));
    assert_eq!(values(batch.positions().unwrap()), [0, 1, 0, 1]);
    let hidden = values(batch.attention_mask().unwrap().int().reshape([4, 4]));
    assert_eq!(hidden, [[0, 1, 1, 1], [0, 0, 1, 1], [1, 1, 0, 1], [1, 1, 0, 0]].concat());
    assert!(first(config).attention_mask().unwrap_err().to_string().contains("position_ids"));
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
        (TokenLoader::training(open(counting().global_batch_size(8)), 3, device), "steps_per_epoch"),
        (TokenLoader::training(open(counting()), 0, device), "steps_per_epoch"),
        (TokenLoader::training(open(counting()), u64::MAX, device), "steps_per_epoch"),
        (TokenLoader::training(open(counting().ignore_index(1 << 40)), 1, device), "ignore_index"),
    ] {
        assert!(loader.unwrap_err().to_string().starts_with(setting));
    }
}
