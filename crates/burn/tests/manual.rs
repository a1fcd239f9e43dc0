//! The examples of `docs/burn.md`, pasted from the page. They have a test program of their own, because they change
//! the working directory.

#[path = "it/table_model.rs"]
mod table_model;

use std::{env, fs};

use burn::nn::EmbeddingConfig;
use burn::optim::AdamConfig;
use burn::prelude::Device;
use burn::train::Learner;
use tokenfeed::BoxError;
use tokenfeed_snippets::snippet;

#[test]
fn the_page_s_loops_learn_and_each_way_to_resume_starts_at_the_right_step() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    env::set_current_dir(&folder)?;
    fs::write("tokens.bin", [0, 1, 2, 3].repeat(20))?;
    // 1,010 steps: one whole epoch of the page's loader, and the start of a second.
    fs::write(
        "train.toml",
        "seq_len = 3\nmax_tokens = 3030\nholdout = 8\n[[source]]\npath = 'tokens.bin'\ndtype = 'u8'",
    )?;

    let device = Device::flex().autodiff();
    for (epochs, resumed) in [(1, None), (2, Some(1))] {
        let learner = Learner::new(table_model::Table::new(4, &device), AdamConfig::new().init(), 0.05);
        snippet!("docs/burn.md", 1 of 4);
        assert!(last_epoch == resumed && result.error.is_none());
    }
    assert_eq!(tokenfeed::Checkpoint::load("run/checkpoint/loader-2.ckpt")?.step(), 200);
    assert!(table_model::logged("run".as_ref(), "valid", 2, "Loss") < 0.1);

    // The model is a table of the logits that follow each token.
    let (mut model, mut optimizer) = (EmbeddingConfig::new(4, 4).init(&device), AdamConfig::new().init());
    let (epochs, learning_rate) = (1, 0.05);
    snippet!("docs/burn.md", 2 of 4);
    let batch = loader.iter().next().unwrap()?;
    let loss: f32 = batch.loss(model.forward(batch.ids.clone())).into_scalar();
    assert!(batch.step() == 1000 && loss < 0.1, "loss {loss} at step {}", batch.step());

    let bytes = batch.checkpoint()?.to_bytes();
    snippet!("docs/burn.md", 3 of 4);
    assert_eq!(loader.iter().next().unwrap()?.step(), 1001);

    Stream::open(&config)?.checkpoint(0)?.save("start.ckpt")?;
    let epochs_done = 1;
    snippet!("docs/burn.md", 4 of 4);
    assert_eq!(loader.iter().next().unwrap()?.step(), 1000);
    Ok(())
}
