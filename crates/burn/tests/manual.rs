//! The examples of `docs/burn.md`, pasted from the page. They have a test program of their own, because they change
//! the working directory.

use std::{env, fs};

use burn::nn::EmbeddingConfig;
use burn::optim::AdamConfig;
use burn::prelude::Device;
use tokenfeed::BoxError;
use tokenfeed_snippets::snippet;

#[test]
fn the_page_s_loop_learns_and_both_ways_to_resume_start_at_the_right_step() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    env::set_current_dir(&folder)?;
    fs::write("tokens.bin", [0, 1, 2, 3].repeat(20))?;
    // 1,010 steps: one whole epoch of the page's loader, and the start of a second.
    fs::write("train.toml", "seq_len = 3\nmax_tokens = 3030\n[[source]]\npath = 'tokens.bin'\ndtype = 'u8'")?;

    // The model is a table of the logits that follow each token.
    let device = Device::flex().autodiff();
    let (mut model, mut optimizer) = (EmbeddingConfig::new(4, 4).init(&device), AdamConfig::new().init());
    let (epochs, learning_rate) = (1, 0.05);
    snippet!("docs/burn.md", 1 of 3);
    let batch = loader.iter().next().unwrap()?;
    let loss: f32 = batch.loss(model.forward(batch.ids.clone())).into_scalar();
    assert!(batch.step() == 1000 && loss < 0.1, "loss {loss} at step {}", batch.step());

    let bytes = batch.checkpoint()?.to_bytes();
    snippet!("docs/burn.md", 2 of 3);
    assert_eq!(loader.iter().next().unwrap()?.step(), 1001);

    Stream::open(&config)?.checkpoint(0)?.save("start.ckpt")?;
    let epochs_done = 1;
    snippet!("docs/burn.md", 3 of 3);
    assert_eq!(loader.iter().next().unwrap()?.step(), 1000);
    Ok(())
}
