//! The loop of a trainer that resumes where it crashed. It reads `train.toml` in the working directory.

use tokenfeed::{Checkpoint, Config, Loader};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = Config::load("train.toml")?;
    let mut loader = if std::path::Path::new("loader.ckpt").exists() {
        Loader::resume(&config, &Checkpoint::load("loader.ckpt")?)?
    } else {
        Loader::open(&config)?
    };
    for update in loader.updates() {
        let update = update?; // the batches of one optimizer step: one, unless `global_batch_size` is set
        for batch in &update {
            let (ids, targets) = (batch.ids(), batch.targets()); // ndarray::ArrayView2<i64>
            assert_eq!(ids.dim(), targets.dim());
        }
        if update.update() % 1000 == 999 {
            update.checkpoint().save("loader.ckpt")?; // the state just after this update
        }
    }
    Ok(())
}
