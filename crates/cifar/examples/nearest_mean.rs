//! Averages each class's training images, and labels every test image by the nearest average.
//!
//! ```sh
//! cargo run --release -p tokenfeed-cifar --example nearest_mean -- data/cifar-10-batches-bin
//! ```

use std::process::ExitCode;

use tokenfeed_cifar::ndarray::Array3;
use tokenfeed_cifar::{Dataset, Loader, Options, Result, Split};

fn run(folder: &str) -> Result<()> {
    let (train, test) = (Dataset::open(folder, Split::Train)?, Dataset::open(folder, Split::Test)?);
    let mut options = Options::training(128);
    (options.epochs, options.drop_last) = (Some(1), false);

    let mut sums = vec![(Array3::<f32>::zeros((3, 32, 32)), 0.0f32); train.class_names().len()];
    for batch in Loader::open(&train, &options)? {
        let batch = batch?;
        for (image, &label) in batch.images().outer_iter().zip(batch.labels_slice()) {
            let (sum, count) = &mut sums[label as usize];
            *sum += &image;
            *count += 1.0;
        }
    }
    let means: Vec<_> = sums.into_iter().map(|(sum, count)| sum / count.max(1.0)).collect();

    let mut scores = vec![(0, 0); means.len()];
    for batch in Loader::open(&test, &Options::evaluation(128))? {
        let batch = batch?;
        for (image, &label) in batch.images().outer_iter().zip(batch.labels_slice()) {
            let distances: Vec<f32> = means.iter().map(|mean| (mean - &image).pow2().sum()).collect();
            let (right, all) = &mut scores[label as usize];
            *right += u32::from(distances.iter().all(|&other| distances[label as usize] <= other));
            *all += 1;
        }
    }
    for (name, (right, all)) in test.class_names().iter().zip(scores) {
        println!("{name:<12} {right} of {all}");
    }
    Ok(())
}

fn main() -> ExitCode {
    let Some(folder) = std::env::args().nth(1) else {
        eprintln!("usage: nearest_mean FOLDER, where FOLDER holds CIFAR-10's binary files");
        return ExitCode::from(2);
    };
    if let Err(error) = run(&folder) {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
