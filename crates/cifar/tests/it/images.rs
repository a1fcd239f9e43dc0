use std::collections::BTreeSet;

use tokenfeed_cifar::{Loader, Options, Split};

use crate::{dataset, drain, pixel, training};

/// `(top, left, flipped)` of a crop from the image padded by 4.
type View = (usize, usize, bool);

/// The usual recipe, one pixel at a time.
fn shows(values: &[f32], image: usize, (top, left, flipped): View) -> bool {
    values.iter().enumerate().all(|(at, &value)| {
        let (channel, y, x) = (at / 1024, at / 32 % 32, at % 32);
        let (y, x) = (top + y, left + if flipped { 31 - x } else { x });
        let is_inside = (4..36).contains(&y) && (4..36).contains(&x);
        let byte = if is_inside { pixel(image, channel, y - 4, x - 4) } else { 0 };
        let (mean, deviation) = [(0.4914, 0.2023), (0.4822, 0.1994), (0.4465, 0.2010)][channel];
        (f64::from(value) - (f64::from(byte) / 255.0 - mean) / deviation).abs() < 1e-5
    })
}

fn views(options: &Options) -> Vec<(usize, View)> {
    let rows = drain(Loader::open(&dataset(Split::Train), options).unwrap());
    let find = |(image, label, values): (usize, i64, Vec<f32>)| {
        assert_eq!(label, image as i64 % 10);
        let mut all = (0..162).map(|view| (view / 18, view / 2 % 9, view % 2 == 1));
        (image, all.find(|&view| shows(&values, image, view)).expect("some crop of the image"))
    };
    rows.into_iter().map(find).collect()
}

#[test]
fn evaluation_gives_each_image_once_normalised_and_in_order() {
    let data = dataset(Split::Test);
    let open = || Loader::open(&data, &Options::evaluation(3)).unwrap();
    let shapes: Vec<_> = open().map(|batch| batch.unwrap().images().dim()).collect();
    assert_eq!(shapes, [(3, 3, 32, 32), (3, 3, 32, 32), (1, 3, 32, 32)]);
    for (index, (_, label, values)) in drain(open()).into_iter().enumerate() {
        assert_eq!(label, index as i64);
        assert!(shows(&values, 100 + index, (4, 4, false)), "image {index}");
    }
}

#[test]
fn without_normalising_values_run_from_zero_to_one() {
    let mut options = Options::evaluation(1);
    options.normalize = false;
    let batch = Loader::open(&dataset(Split::Test), &options).unwrap().next().unwrap().unwrap();
    for ((_, c, y, x), value) in batch.images().indexed_iter() {
        assert!((value - f32::from(pixel(100, c, y, x)) / 255.0).abs() < 1e-6);
    }
}

#[test]
fn training_shuffles_each_epoch_and_draws_every_offset_and_flip() {
    let views = views(&training(7, |options| options.epochs = Some(15)));
    let orders: BTreeSet<Vec<_>> =
        views.chunks(20).map(|epoch| epoch.iter().map(|row| row.0).collect()).collect();
    assert_eq!(orders.len(), 15);
    assert!(orders.iter().all(|order| order.iter().collect::<BTreeSet<_>>().len() == 20));

    let offsets: BTreeSet<_> = views.iter().map(|&(_, (top, left, _))| (top, left)).collect();
    assert!(offsets.len() > 70, "{} of 81 offsets", offsets.len());
    let flips = views.iter().filter(|(_, view)| view.2).count();
    assert!((120..180).contains(&flips), "{flips} of 300 flipped");
}

#[test]
fn flips_and_crops_are_turned_off_separately() {
    let both = views(&training(8, |_| ()));
    let crops: Vec<_> = both.iter().map(|&(image, (top, left, _))| (image, (top, left, false))).collect();
    let flips: Vec<_> = both.iter().map(|&(image, (.., flipped))| (image, (4, 4, flipped))).collect();
    assert_eq!(views(&training(8, |options| options.flip = false)), crops);
    assert_eq!(views(&training(8, |options| options.crop_padding = 0)), flips);
    assert_ne!(views(&training(8, |options| options.seed = 1)), both);
}

#[test]
fn the_stream_is_permanent() {
    let golden = [
        (1, (7, 1, false)),
        (12, (0, 5, true)),
        (16, (8, 7, false)),
        (18, (7, 1, false)),
        (11, (8, 0, true)),
        (10, (3, 1, false)),
    ];
    assert_eq!(views(&training(4, |options| options.seed = 7))[..6], golden);
}

#[test]
fn a_wrong_option_is_named() {
    for (options, message) in [
        (training(0, |_| ()), "batch_size: is 0"),
        (training(usize::MAX, |_| ()), "between 1 and 65536"),
        (training(41, |options| options.drop_last = true), "turn drop_last off"),
        (training(1, |options| options.crop_padding = 33), "crop_padding: is 33"),
        (training(1, |options| options.world_size = 0), "world_size: is 0"),
        (training(1, |options| options.rank = 1), "rank: is 1"),
        (training(1, |options| options.epochs = Some(0)), "epochs: is 0"),
        (training(1, |options| options.prefetch = 0), "prefetch: is 0"),
    ] {
        let error = Loader::open(&dataset(Split::Train), &options).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert!(
        Loader::open(&dataset(Split::Train), &training(9, |options| options.crop_padding = 32))
            .unwrap()
            .all(|batch| batch.is_ok())
    );
}
