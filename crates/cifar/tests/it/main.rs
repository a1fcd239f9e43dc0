//! The CIFAR-10 loader, on files written in the standard binary format.

mod files;
mod images;
mod resume;

use std::fs;

use tempfile::TempDir;
use tokenfeed_cifar::{Dataset, Loader, Options, Split};

/// Never 0, so that it differs from padding, and not symmetric, so that shifts and flips show.
fn pixel(image: usize, channel: usize, y: usize, x: usize) -> u8 {
    (1 + (image * 31 + channel * 83 + y * y * 3 + x * 7 + x * y) % 255) as u8
}

fn records(images: std::ops::Range<usize>) -> Vec<u8> {
    let pixels = |image| (0..3072).map(move |at| pixel(image, at / 1024, at / 32 % 32, at % 32));
    images.flat_map(|image| [(image % 10) as u8].into_iter().chain(pixels(image))).collect()
}

/// Images 0 to 19 for training, and 100 to 106 for testing.
fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in 0..5 {
        let path = folder.path().join(format!("data_batch_{}.bin", file + 1));
        fs::write(path, records(file * 4..file * 4 + 4)).unwrap();
    }
    fs::write(folder.path().join("test_batch.bin"), records(100..107)).unwrap();
    folder
}

fn dataset(split: Split) -> Dataset {
    Dataset::open(folder(), split).unwrap()
}

fn training(batch_size: usize, change: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::training(batch_size);
    (options.epochs, options.drop_last) = (Some(2), false);
    change(&mut options);
    options
}

/// Each image's index, label and values.
fn drain(loader: Loader) -> Vec<(usize, i64, Vec<f32>)> {
    let mut rows = Vec::new();
    for batch in loader {
        let batch = batch.unwrap();
        for (row, image) in batch.images_slice().chunks(3072).enumerate() {
            rows.push((batch.indexes()[row], batch.labels()[row], image.to_vec()));
        }
    }
    rows
}
